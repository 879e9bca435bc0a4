// Which connector a port's RDM endpoints get, and on which interface.
#pragma once

#include "verbs/inventory.hpp"

namespace lazyverbs {

// Sets the port's `has_rdma_cm`, `wireup` and `rdm_addresses`. It has its own addresses already.
void choose_wireup(Port& port, const Node& node, const Settings& chosen);

// Completes "it connects by ..., because", for a port that has RDM endpoints.
const char* reason_for_wireup(const Port& port, const Settings& chosen);

struct Obstacle {
  std::string cause;
  std::string remedy;
};

// For a port that has none.
Obstacle obstacle_to_wireup(const Port& port, const Settings& chosen);

}  // namespace lazyverbs
