// Which further ports FI_LAZYVERBS_RAILS gives a domain.
#pragma once

#include <string>
#include <vector>

#include "util/settings.hpp"
#include "verbs/inventory.hpp"

namespace lazyverbs {

struct RailChoice {
  // Without the domain's own.
  std::vector<Port> ports;
  // A line for each wish that cannot be met, with its cause and its remedy.
  std::vector<std::string> complaints;
};

// `all` are the node's ports, in the order of list_ports(). `family` is that of the domain's names.
RailChoice choose_rails(const Port& own, int family, const std::vector<Port>& all,
                        const Settings& chosen);

}  // namespace lazyverbs
