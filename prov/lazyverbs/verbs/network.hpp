// Which of a node's networks a job takes when it names none.
#pragma once

#include <vector>

#include "verbs/inventory.hpp"
#include "verbs/locality.hpp"

namespace lazyverbs {

// Ports of one kind can serve the same job. A management adapter is slower, or of another link
// layer.
inline bool is_same_kind(const Port& a, const Port& b) {
  return a.link_layer == b.link_layer && a.bits_per_second == b.bits_per_second &&
         a.iwarp == b.iwarp && a.wireup == b.wireup &&
         (a.is_infiniband() ||
          (a.routable_address() == nullptr) == (b.routable_address() == nullptr));
}

// The fastest kind first, InfiniBand before Ethernet; within a kind, the subnet with the most
// ports. None of that depends on the caller, so all ranks agree. Only within a subnet does the
// nearest port come first.
void sort_by_network(std::vector<Port>& ports, const Locality& here);

}  // namespace lazyverbs
