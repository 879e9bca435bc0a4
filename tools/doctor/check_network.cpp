#include <algorithm>

#include "tools/doctor/checks.hpp"
#include "verbs/network.hpp"
#include "verbs/rail_choice.hpp"
#include "verbs/sysfs.hpp"

namespace lazyverbs::doctor {
namespace {

// The kernel takes the larger of the interface's value and that for all.
unsigned long arp_setting(const std::string& interface, const char* name) {
  const std::string directory = "/proc/sys/net/ipv4/conf/";
  return std::max(sysfs::read_number(directory + interface + "/" + name),
                  sysfs::read_number(directory + "all/" + name));
}

bool has_subnet_of(const Port& port, const PortAddress& own) {
  return std::ranges::any_of(port.addresses, [&](const PortAddress& other) {
    return other.interface != own.interface &&
           other.address.network(own.prefix_bits) == own.address.network(own.prefix_bits);
  });
}

void check_arp(const std::vector<Port>& ports, Report& report) {
  std::string careless;
  for (const Port& port : ports) {
    const auto answers_for_others = [&](const PortAddress& own) {
      const auto is_neighbour = [&](const Port& other) {
        return &other != &port && has_subnet_of(other, own);
      };
      return own.address.family() == AF_INET && std::ranges::any_of(ports, is_neighbour) &&
             (arp_setting(own.interface, "arp_ignore") == 0 ||
              arp_setting(own.interface, "arp_announce") == 0);
    };
    if (std::ranges::any_of(port.addresses, answers_for_others)) careless += port.domain_name + " ";
  }
  if (careless.empty()) return;
  report.add(
      Severity::Warning, "shared-subnet",
      careless + "can answer ARP for another port on the same subnet, and connections then fail",
      "set the sysctls net.ipv4.conf.all.arp_ignore=1 and arp_announce=2, and give each interface "
      "its own routes");
}

// For the port that a rank on these processors takes.
void check_rails(const Port& own, const std::vector<Port>& ports, const Settings& chosen,
                 Report& report) {
  const PortAddress* address = own.rdm_address();
  RailChoice choice =
      choose_rails(own, address != nullptr ? address->address.family() : AF_INET, ports, chosen);
  for (const std::string& complaint : choice.complaints) {
    const size_t remedy = complaint.rfind("; ");
    report.add(Severity::Warning, "rail-left-out", complaint.substr(0, remedy),
               complaint.substr(remedy + 2));
  }
  report.network.further_rails = std::move(choice.ports);
}

}  // namespace

void check_network(const Settings& chosen, Report& report) {
  const std::vector<Port> ports = list_ports(chosen);
  check_arp(ports, report);
  NetworkChoice& network = report.network;
  for (const Port& port : ports) {
    if (!is_usable(chosen, port)) continue;
    const bool is_offered = network.offered.empty() || !chosen.devices.empty() ||
                            is_same_kind(port, network.offered.front());
    (is_offered ? network.offered : network.passed_over).push_back(port);
  }
  if (!network.offered.empty()) check_rails(network.offered.front(), ports, chosen, report);
}

}  // namespace lazyverbs::doctor
