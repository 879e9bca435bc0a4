#include <cctype>
#include <sstream>

#include "tools/doctor/output.hpp"
#include "verbs/wireup_choice.hpp"

namespace lazyverbs::doctor {
namespace {

// Any user can name a process, and must not reach an administrator's terminal that way.
std::string printable(std::string text) {
  std::ranges::replace_if(text, [](unsigned char c) { return std::isprint(c) == 0; }, '?');
  return text;
}

std::string counted(size_t count, const char* noun) {
  return std::to_string(count) + " " + noun + (count == 1 ? "" : "s");
}

std::string kind_of(const Port& port) {
  std::ostringstream text;
  text << port.link_layer << " at " << static_cast<double>(port.bits_per_second) / 1e9 << " Gb/s";
  return text.str();
}

void print_network(std::ostream& out, const NetworkChoice& network) {
  if (network.offered.empty()) return;
  out << "network: " << kind_of(network.offered.front())
      << ", the fastest that is selected, up and in use\n  offered:";
  for (const Port& port : network.offered) out << ' ' << port.domain_name;
  out << "\n  order: by speed, then the subnet with the most ports, and within it the nearest\n";
  for (const Port& port : network.further_rails)
    out << "  a further rail of " << network.offered.front().domain_name << ": " << port.domain_name
        << '\n';
  for (const Port& port : network.passed_over)
    out << "  offered only by name or address: " << port.domain_name << ", " << kind_of(port)
        << '\n';
}

void print_wireup(std::ostream& out, const Port& port, const Settings& chosen) {
  const PortAddress* own = port.rdm_address();
  if (own == nullptr) {
    out << "    connector: none, since " << printable(obstacle_to_wireup(port, chosen).cause)
        << '\n';
    return;
  }
  out << "    connector: " << name_of(port.wireup) << " on " << printable(own->interface) << " ("
      << own->address.host_text().c_str() << "), since " << reason_for_wireup(port, chosen) << '\n';
}

void print_port(std::ostream& out, const Port& port) {
  out << "  port " << unsigned{port.number} << ", domain " << port.domain_name << ": "
      << (port.active ? "active" : "down") << ", " << port.link_layer << ", "
      << static_cast<double>(port.bits_per_second) / 1e9 << " Gb/s, NUMA node "
      << (port.numa_node < 0 ? "unknown" : std::to_string(port.numa_node)) << '\n';
  for (const PortAddress& address : port.addresses) {
    out << "    " << with_prefix_length(address) << " on " << printable(address.interface) << '\n';
  }
}

void print_adapter(std::ostream& out, const Adapter& adapter, const Settings& chosen) {
  out << '\n' << adapter.name << " (" << (adapter.node.empty() ? "no node" : adapter.node) << ")\n";
  for (const Port& port : adapter.ports) {
    print_port(out, port);
    print_wireup(out, port, chosen);
  }
  for (const Holder& holder : adapter.holders) {
    out << "  " << counted(holder.contexts, "context") << " held by process " << holder.pid << " ("
        << printable(holder.command) << ") of user " << holder.uid << '\n';
  }
  if (adapter.holders.empty()) out << "  no context seen\n";
}

}  // namespace

void print_text(std::ostream& out, const Report& report, bool is_healthy) {
  out << "libfabric " << report.libfabric_version << "\nplugin "
      << (report.plugin.empty() ? "not loaded" : printable(report.plugin))
      << "\nprovider of a program that names none: "
      << (report.default_provider.empty() ? "none" : printable(report.default_provider)) << '\n';
  for (const Adapter& adapter : report.adapters) print_adapter(out, adapter, report.settings);
  out << '\n';
  print_network(out, report.network);
  if (report.hidden_processes != 0) {
    out << "Processes whose contexts only root can see: " << report.hidden_processes << '\n';
  }
  for (const PassedLoopback& loopback : report.loopbacks) {
    out << "loopback on " << loopback.domain << ": " << loopback.bytes << " bytes arrived intact\n";
  }
  for (const Finding& finding : report.findings) {
    out << name_of(finding.severity) << " [" << finding.id << "] " << printable(finding.problem)
        << "\n  remedy: " << printable(finding.remedy) << '\n';
  }
  out << (is_healthy ? "healthy: " : "not healthy: ")
      << counted(report.count(Severity::Error), "error") << ", "
      << counted(report.count(Severity::Warning), "warning") << '\n';
}

}  // namespace lazyverbs::doctor
