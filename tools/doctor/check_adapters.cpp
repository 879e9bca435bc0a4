#include <unistd.h>

#include <cstring>

#include "tools/doctor/checks.hpp"
#include "tools/doctor/text.hpp"
#include "verbs/wireup_choice.hpp"

namespace lazyverbs::doctor {
namespace {

// Empty if every device will do.
std::vector<std::string> named_devices(const Settings& chosen) {
  if (same_word(chosen.devices, "all")) return {};
  const std::vector<std::string_view> names = list_items(chosen.devices);
  return {names.begin(), names.end()};
}

// The provider passes over what is unusable, so that matters less unless it was asked for.
Severity severity_of_loss(const Settings& chosen) {
  return named_devices(chosen).empty() ? Severity::Warning : Severity::Error;
}

// Without opening it. False if it is not there.
bool check_node(const std::string& path, const char* module, Severity if_missing, Report& report,
                Severity if_forbidden = Severity::Error) {
  if (access(path.c_str(), R_OK | W_OK) == 0) return true;
  if (errno == ENOENT) {
    report.add(if_missing, "node-missing", path + " does not exist",
               std::string("run modprobe ") + module + "; give a container /dev/infiniband");
    return false;
  }
  const std::string reason = std::strerror(errno);
  report.add(if_forbidden, "node-forbidden", "this user cannot use " + path + ": " + reason,
             "give it mode 0666, as rdma-core's udev rules do, and allow it in the job's or the "
             "container's device list");
  return true;
}

void check_port(const Settings& chosen, const Port& port, Severity severity, Report& report) {
  const std::string& name = port.domain_name;
  if (!port.active) {
    report.add(severity, "port-down", name + " is down",
               port.is_infiniband()
                   ? "check the cable, and that a subnet manager runs"
                   : "check the cable, and bring up the interface that `rdma link` names");
  } else if (port.lacks_roce) {
    report.add(severity, "port-no-roce", name + " has no GID, so it is not offered",
               "switch RoCE on, as with devlink's parameter enable_roce, or leave the port out of "
               "FI_LAZYVERBS_DEVICES");
  } else if (port.routable_address() == nullptr && port.rdm_address() == nullptr &&
             chosen.interface.empty()) {
    report.add(severity, "port-no-address",
               name + " has no IP address here, so it offers only datagrams",
               "give its Ethernet or IPoIB interface an address, or leave FI_LAZYVERBS_WIREUP "
               "unset; let a container share the host's network");
  } else if (port.rdm_address() == nullptr) {
    const auto [cause, remedy] = obstacle_to_wireup(port, chosen);
    report.add(severity, "port-no-wireup", name + " has no RDM endpoint, since " + cause, remedy);
  } else if (port.routable_address() == nullptr) {
    // InfiniBand needs none, but RoCE is then left with its link-local GID.
    report.add(port.is_infiniband() ? Severity::Note : Severity::Warning, "port-no-address",
               name + " has no IP address here, so it has no MSG endpoint" +
                   (port.is_infiniband() ? "" : ", and RDM reaches only its own link"),
               "for more, give its Ethernet or IPoIB interface an address; let a container share "
               "the host's network");
  } else if (port.iwarp) {
    report.add(Severity::Note, "port-iwarp",
               name + " is iWARP, so it has no datagrams, and each RDM peer pins its own buffers",
               "switch the adapter to RoCE if it can be, or else raise ulimit -l for large jobs");
  }
}

void check_adapter(const Settings& chosen, const Adapter& adapter, Report& report) {
  const Severity severity = severity_of_loss(chosen);
  if (adapter.node.empty()) {
    report.add(severity, "node-missing", adapter.name + " has no node in /dev/infiniband",
               "run modprobe ib_uverbs");
  } else if (check_node(adapter.node, "ib_uverbs", severity, report) && adapter.ports.empty()) {
    report.add(severity, "driver-missing", "libibverbs has no driver for " + adapter.name,
               "install ibverbs-providers (Debian) or libibverbs (RHEL), in a container too");
  }
  for (const Port& port : adapter.ports) {
    if (chosen.selects(adapter.name, port.domain_name)) check_port(chosen, port, severity, report);
  }
}

void check_names(const Settings& chosen, Report& report) {
  for (const std::string& name : named_devices(chosen)) {
    const auto has_name = [&](const Adapter& adapter) {
      return adapter.name == name ||
             std::ranges::count(adapter.ports, name, &Port::domain_name) > 0;
    };
    if (std::ranges::any_of(report.adapters, has_name)) continue;
    report.add(Severity::Error, "device-unknown",
               "FI_LAZYVERBS_DEVICES names " + name + ", which this node does not have",
               "give names from `rdma link`, and see dmesg for an adapter that has vanished");
  }
}

}  // namespace

void check_adapters(const Settings& chosen, Report& report) {
  check_names(chosen, report);
  if (report.adapters.empty()) {
    return report.add(Severity::Error, "no-device", "this node has no RDMA device",
                      "load the adapter's driver; for jobs on one node, export "
                      "FI_LAZYVERBS_DEVICES=none");
  }
  // RDM endpoints can do without it.
  check_node("/dev/infiniband/rdma_cm", "rdma_ucm", Severity::Warning, report, Severity::Warning);
  bool has_usable_port = false;
  for (const Adapter& adapter : report.adapters) {
    if (is_selected(chosen, adapter)) check_adapter(chosen, adapter, report);
    for (const Port& port : adapter.ports) has_usable_port |= is_usable(chosen, port);
  }
  if (!has_usable_port) {
    report.add(Severity::Error, "no-usable-port", "no selected port is up and has a way to connect",
               "follow the remedies above for at least one port");
  }
}

}  // namespace lazyverbs::doctor
