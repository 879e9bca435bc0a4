#pragma once

#include <complex>

#include "fabric/onesided/support/atomic.hpp"

namespace onesided {

// Memory that several contenders update at once with different operations. Any lost, repeated or
// torn update shows in the end.
class Contention {
 public:
  static constexpr uint64_t kMaxContenders = 6;

  struct Memory {
    uint64_t word = 0;
    std::complex<long double> wide;  // No processor updates this in one instruction.
  };

  Contention(uint64_t contenders, uint64_t rounds);

  Memory* memory() { return &memory_; }

  // A contender's way to the memory.
  struct Route {
    Node* node;
    fi_addr_t target;
    const Registration* registration;
  };

  // One round of the contenders from the first on, all in flight together. Several threads may
  // call this, each for its own contenders.
  void play(uint64_t round, uint64_t first, const std::vector<Route>& routes);

  // Once all rounds are over.
  void expect_outcome() const;

 private:
  Memory memory_;
  uint64_t rounds_;
  std::vector<std::vector<uint64_t>> tickets_;  // By contender.
};

}  // namespace onesided
