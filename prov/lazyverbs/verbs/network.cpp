#include "verbs/network.hpp"

#include <cstring>
#include <tuple>

namespace lazyverbs {
namespace {

// A subnet too small for a third node reaches others through a router, so all such count as one.
Address subnet_of(const Port& port) {
  const PortAddress* own = port.routable_address();
  if (own == nullptr) return {};
  const unsigned bits = own->address.family() == AF_INET ? 32 : 128;
  return own->address.network(own->prefix_bits + 2 >= bits ? 0 : own->prefix_bits);
}

}  // namespace

void sort_by_network(std::vector<Port>& ports, const Locality& here) {
  std::ranges::sort(ports, [](const Port& a, const Port& b) {
    return strverscmp(a.domain_name.c_str(), b.domain_name.c_str()) < 0;
  });
  const auto rank_of = [&](const Port& port) {
    const auto shares_network = [&](const Port& other) {
      return other.active == port.active && is_same_kind(other, port) &&
             subnet_of(other) == subnet_of(port);
    };
    // A subnet manager has brought up an InfiniBand port, but Ethernet without an address is
    // probably not in use.
    const bool is_in_use = port.routable_address() != nullptr ||
                           (port.is_infiniband() && port.rdm_address() != nullptr);
    return std::tuple(!port.active || !is_in_use, port.iwarp, SIZE_MAX - port.bits_per_second,
                      !port.is_infiniband(), port.wireup,
                      -std::ranges::count_if(ports, shares_network),
                      std::ranges::find_if(ports, shares_network) - ports.begin(),
                      here.distance_to(port.numa_node));
  };
  std::multimap<decltype(rank_of(Port())), Port> ranked;
  for (const Port& port : ports) ranked.emplace(rank_of(port), port);
  ports.clear();
  for (auto& [rank, port] : ranked) ports.push_back(std::move(port));
}

}  // namespace lazyverbs
