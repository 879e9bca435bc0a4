#include <array>
#include <cstdio>

#include "tools/doctor/output.hpp"

namespace lazyverbs::doctor {
namespace {

// Names and values need not be UTF-8, so each byte beyond ASCII is escaped by itself.
std::string json_string(std::string_view text) {
  std::string result = "\"";
  for (const char c : text) {
    const auto byte = static_cast<unsigned char>(c);
    std::array<char, 8> escaped{c};
    if (byte < ' ' || byte > '~' || c == '"' || c == '\\') {
      std::snprintf(escaped.data(), escaped.size(), "\\u%04x", byte);
    }
    result += escaped.data();
  }
  return result + '"';
}

std::string json_string_or_null(const std::string& text) {
  return text.empty() ? "null" : json_string(text);
}

std::string json_object(std::initializer_list<std::pair<const char*, std::string>> members) {
  std::string result = "{";
  for (const auto& [name, value] : members) {
    result.append(result.size() > 1 ? "," : "").append(json_string(name)).append(":").append(value);
  }
  return result + '}';
}

template <class T>
std::string json_array(const std::vector<T>& items, std::string (*convert)(const T&)) {
  std::string result = "[";
  for (const T& item : items) result.append(result.size() > 1 ? "," : "").append(convert(item));
  return result + ']';
}

std::string address_json(const PortAddress& address) {
  return json_object({{"address", json_string(with_prefix_length(address))},
                      {"interface", json_string(address.interface)}});
}

std::string port_json(const Port& port) {
  return json_object(
      {{"number", std::to_string(port.number)},
       {"domain", json_string(port.domain_name)},
       {"active", port.active ? "true" : "false"},
       {"link_layer", json_string(port.link_layer)},
       {"bits_per_second", std::to_string(port.bits_per_second)},
       {"numa_node", port.numa_node < 0 ? "null" : std::to_string(port.numa_node)},
       {"addresses", json_array(port.addresses, address_json)},
       {"wireup", json_string_or_null(port.rdm_address() != nullptr ? name_of(port.wireup) : "")},
       {"rdm_addresses", json_array(port.rdm_addresses, address_json)}});
}

std::string domain_json(const Port& port) { return json_string(port.domain_name); }

std::string network_json(const NetworkChoice& network) {
  return json_object({{"offered", json_array(network.offered, domain_json)},
                      {"passed_over", json_array(network.passed_over, domain_json)},
                      {"further_rails", json_array(network.further_rails, domain_json)}});
}

std::string holder_json(const Holder& holder) {
  return json_object({{"pid", std::to_string(holder.pid)},
                      {"uid", std::to_string(holder.uid)},
                      {"command", json_string(holder.command)},
                      {"contexts", std::to_string(holder.contexts)}});
}

std::string adapter_json(const Adapter& adapter) {
  return json_object({{"name", json_string(adapter.name)},
                      {"node", json_string_or_null(adapter.node)},
                      {"ports", json_array(adapter.ports, port_json)},
                      {"holders", json_array(adapter.holders, holder_json)}});
}

std::string loopback_json(const PassedLoopback& loopback) {
  return json_object(
      {{"domain", json_string(loopback.domain)}, {"bytes", std::to_string(loopback.bytes)}});
}

std::string finding_json(const Finding& finding) {
  return json_object({{"severity", json_string(name_of(finding.severity))},
                      {"id", json_string(finding.id)},
                      {"problem", json_string(finding.problem)},
                      {"remedy", json_string(finding.remedy)}});
}

}  // namespace

void print_json(std::ostream& out, const Report& report, bool is_healthy) {
  out << json_object({{"healthy", is_healthy ? "true" : "false"},
                      {"libfabric", json_string(report.libfabric_version)},
                      {"plugin", json_string_or_null(report.plugin)},
                      {"default_provider", json_string_or_null(report.default_provider)},
                      {"devices", json_array(report.adapters, adapter_json)},
                      {"network", network_json(report.network)},
                      {"hidden_processes", std::to_string(report.hidden_processes)},
                      {"loopbacks", json_array(report.loopbacks, loopback_json)},
                      {"findings", json_array(report.findings, finding_json)}})
      << '\n';
}

}  // namespace lazyverbs::doctor
