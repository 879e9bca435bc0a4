// Which ports and addresses answer a query.
#pragma once

#include <vector>

#include "api/info/entry.hpp"
#include "api/info/unmet_hints.hpp"

namespace lazyverbs {

// What a query says about addresses. An empty list leaves the choice open.
struct AddressQuery {
  std::vector<Address> sources;
  std::vector<Address> destinations;
  int family = AF_UNSPEC;
};

// Nothing, with the reason logged or in `unmet`, if a name or an address cannot be understood. What
// is an alias for `any_port` comes out as the wildcard.
std::optional<AddressQuery> read_addresses(const char* node, const char* service, uint64_t flags,
                                           const fi_info* hints, const Port& any_port,
                                           UnmetHints& unmet);

// Whether an interface's address is the wanted one. A port and its VLANs have the same link-local
// address, so there a scope counts too.
bool is_wanted(const Address& own, const Address& wanted);

// The active ports that FI_LAZYVERBS_DEVICES selects. If there are none, the reason is logged, or
// if the machine has none, added to `unmet`.
std::vector<Port> usable_ports(UnmetHints* unmet = nullptr);

// For when none of the ports has an address for RDM endpoints.
void log_lack_of_wireup(const std::vector<Port>& ports, UnmetHints& unmet);

// The best first: the route to the destination, and IPv4 before IPv6. They point into `ports`.
std::vector<Placement> find_placements(const std::vector<Port>& ports, const AddressQuery& query,
                                       fi_ep_type type);

}  // namespace lazyverbs
