#include "verbs/rail_choice.hpp"

#include <algorithm>

#include "util/setting_values.hpp"
#include "verbs/network.hpp"

namespace lazyverbs {
namespace {

// Null if the port can be a rail beside `own`.
const char* obstacle_to_rail(const Port& port, const Port& own, int family) {
  if (port.iwarp || port.lacks_roce) return "it is neither InfiniBand nor RoCE; leave it out";
  if (port.wireup != own.wireup)
    return "it has another connector than the domain's own port; set FI_LAZYVERBS_WIREUP=tcp";
  const auto suits = [&](const PortAddress& each) {
    return each.address.family() == family && !each.address.is_link_local();
  };
  if (std::ranges::none_of(port.rdm_addresses, suits))
    return "it has no IP address of the domain's family; give its interface one";
  return nullptr;
}

// Two ports of one card share its PCIe link, and fail together.
bool share_a_card(const Port& a, const Port& b) {
  return a.device == b.device ||
         (a.pci && b.pci && a.pci->domain_id == b.pci->domain_id &&
          a.pci->bus_id == b.pci->bus_id && a.pci->device_id == b.pci->device_id);
}

// The nearest first, and of those, one port of each card before any second.
std::vector<Port> rail_candidates(const Port& own, int family, const std::vector<Port>& all,
                                  const Settings& chosen) {
  // Starting behind its own, the domains of different ports take different rails.
  std::vector<Port> left = all;
  std::ranges::rotate(left, std::ranges::find(left, own.domain_name, &Port::domain_name));
  std::erase_if(left, [&](const Port& port) {
    return port.domain_name == own.domain_name || !port.active || !is_same_kind(port, own) ||
           !chosen.selects(port.device_name, port.domain_name) ||
           obstacle_to_rail(port, own, family) != nullptr;
  });
  std::vector<Port> ordered;
  while (!left.empty()) {
    const auto best = std::ranges::min_element(left, {}, [&](const Port& port) {
      const auto is_its_card = [&](const Port& other) { return share_a_card(port, other); };
      return std::pair(port.numa_node != own.numa_node,
                       is_its_card(own) || std::ranges::any_of(ordered, is_its_card));
    });
    ordered.push_back(std::move(*best));
    left.erase(best);
  }
  return ordered;
}

void add_named_rail(RailChoice& choice, std::string_view name, const Port& own, int family,
                    const std::vector<Port>& all) {
  const auto port = std::ranges::find(all, name, &Port::domain_name);
  const char* obstacle = port == all.end()
                             ? "this node has no such port; give names from lazyverbs-doctor"
                             : obstacle_to_rail(*port, own, family);
  if (name == own.domain_name || std::ranges::count(choice.ports, name, &Port::domain_name) != 0)
    return;
  if (obstacle == nullptr && choice.ports.size() == kMaxRails - 1)
    obstacle = "a domain has at most 8 rails, with its own port; name fewer";
  if (obstacle == nullptr) return choice.ports.push_back(*port);
  choice.complaints.push_back("FI_LAZYVERBS_RAILS names " + std::string(name) +
                              ", which is left out, since " + obstacle);
}

}  // namespace

RailChoice choose_rails(const Port& own, int family, const std::vector<Port>& all,
                        const Settings& chosen) {
  RailChoice choice;
  if (own.iwarp && chosen.resumes_sessions()) {
    choice.complaints.push_back(own.domain_name +
                                " is iWARP, which has no rails and resumes no session; unset "
                                "FI_LAZYVERBS_RAILS and FI_LAZYVERBS_RESUME");
  }
  if (own.iwarp || own.node_local || chosen.rails.empty()) return choice;

  const std::optional<unsigned> count = parse_number(chosen.rails);
  if (!count && chosen.rails != "auto") {
    for (const std::string_view name : list_items(chosen.rails))
      add_named_rail(choice, name, own, family, all);
    return choice;
  }
  choice.ports = rail_candidates(own, family, all, chosen);
  if (!count)
    std::erase_if(choice.ports, [&](const Port& port) { return port.numa_node != own.numa_node; });
  choice.ports.resize(std::min(choice.ports.size(), count.value_or(kMaxRails) - size_t{1}));
  if (count && choice.ports.size() + 1 < *count) {
    choice.complaints.push_back(
        "FI_LAZYVERBS_RAILS asks for " + std::to_string(*count) + " rails, but " + own.domain_name +
        " gets " + std::to_string(choice.ports.size() + 1) +
        ", since no further active port of its speed and kind is among FI_LAZYVERBS_DEVICES; name "
        "the rails instead");
  }
  return choice;
}

}  // namespace lazyverbs
