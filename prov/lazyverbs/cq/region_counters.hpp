#pragma once

#include <algorithm>
#include <vector>

#include "cq/counter.hpp"

namespace lazyverbs {

// The counters that have been bound to a domain's regions. An access may come through any endpoint
// with FI_RMA_EVENT, so each of them drives, and waits for, all of those. Everything here runs
// under the domain's lock.
struct RegionCounters : Immovable {
  [[nodiscard]] int add(Counter& counter) {
    if (std::ranges::count(counters, &counter) == 0) counters.push_back(&counter);
    for (ProgressSource* source : sources) counter.attach(*source);
    // A thread that sleeps on it has armed none of them.
    counter.waiter().keep_awake();
    for (const int fd : descriptors) {
      if (const int error = counter.waiter().watch(fd)) return error;
    }
    return 0;
  }
  // For one that is closing.
  void remove(Counter& counter) { std::erase(counters, &counter); }

  std::vector<Counter*> counters;
  // The endpoints' Reporters keep these two.
  std::vector<ProgressSource*> sources;
  std::vector<int> descriptors;
};

}  // namespace lazyverbs
