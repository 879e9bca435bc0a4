#include <stdexcept>

#include "tools/doctor/checks.hpp"
#include "tools/doctor/child.hpp"
#include "tools/doctor/device_guard.hpp"
#include "tools/doctor/endpoint_pair.hpp"

namespace lazyverbs::doctor {
namespace {

// By default these go inline, in several packets, and by rendezvous.
constexpr std::array<size_t, 3> kLoopbackSizes = {8, 32 * kKiB, 512 * kKiB};

std::string move_data_through(const Port& port) {
  select_only_lazyverbs();
  allow_opening(port.device_name.c_str());
  if (!port.node_local) setenv("FI_LAZYVERBS_SHM", "0", 1);
  // The provider's reason says more than the child's time running out.
  setenv("FI_LAZYVERBS_CONNECT_TIMEOUT", "10", 1);
  // It may have room for only one endpoint.
  unsetenv("FI_LAZYVERBS_PORT_RANGE");

  EndpointPair pair(port.domain_name);
  size_t bytes = 0;
  for (const size_t size : kLoopbackSizes) {
    pair.transfer(0, size);
    pair.transfer(1, size);
    bytes += 2 * size;
  }
  const fi_lazyverbs_link link = port.node_local ? FI_LAZYVERBS_LINK_SHM : FI_LAZYVERBS_LINK_VERBS;
  if (pair.bytes_sent_over(link) < bytes)
    throw std::runtime_error("the data took another transport");
  return std::to_string(bytes);
}

std::vector<Port> loopback_ports(const Settings& chosen, const Report& report) {
  if (chosen.selects_no_device()) return {node_local_port()};
  std::vector<Port> ports;
  for (const Adapter& adapter : report.adapters) {
    for (const Port& port : adapter.ports) {
      if (is_usable(chosen, port)) ports.push_back(port);
    }
  }
  return ports;
}

}  // namespace

void check_loopback(const Settings& chosen, Report& report) {
  const std::vector<Port> ports = loopback_ports(chosen, report);
  if (report.plugin.empty() || ports.empty()) {
    return report.add(Severity::Error, "loopback-failed",
                      "no data was moved, for want of the plugin or of a port with RDM endpoints",
                      "follow the remedies above");
  }
  for (const Port& port : ports) {
    const Outcome outcome = run_in_child([&] { return move_data_through(port); });
    if (outcome.succeeded) {
      report.loopbacks.push_back({port.domain_name, std::stoul(outcome.text)});
    } else {
      report.add(Severity::Error, "loopback-failed", port.domain_name + ": " + outcome.text,
                 "follow any remedies above; FI_LOG_LEVEL=warn makes the provider say more");
    }
  }
}

}  // namespace lazyverbs::doctor
