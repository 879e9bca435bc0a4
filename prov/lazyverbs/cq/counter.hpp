#pragma once

#include <cstdint>

#include "cq/sink.hpp"

namespace lazyverbs {

// Counts successes, and errors apart.
class Counter : public Sink {
 public:
  uint64_t successes() const { return successes_; }
  uint64_t errors() const { return errors_; }

  void set_successes(uint64_t value) {
    successes_ = value;
    waiter().notify();
  }
  void set_errors(uint64_t value) {
    errors_ = value;
    waiter().notify();
  }
  void count(int error) { error == 0 ? set_successes(successes_ + 1) : set_errors(errors_ + 1); }

 private:
  uint64_t successes_ = 0;
  uint64_t errors_ = 0;
};

}  // namespace lazyverbs
