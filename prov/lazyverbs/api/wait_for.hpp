#pragma once

#include <algorithm>
#include <thread>

#include "util/async_thread.hpp"
#include "util/cancellation.hpp"

namespace lazyverbs {

// Calls `done` under the lock until it gives true or `limit` has passed. In between, the async
// thread and other endpoints get their turn.
template <class Done>
bool wait_for(BiasedLock& lock, Clock::duration limit, Done done) {
  using namespace std::chrono_literals;
  const DeferCancellation defer;
  const Clock::time_point start = Clock::now();
  for (;;) {
    const Clock::duration waited = Clock::now() - start;
    if (const BiasedLock::Guard guard(lock); done()) return true;
    if (waited >= limit) return false;
    std::this_thread::sleep_for(std::clamp<Clock::duration>(waited / 4, 20us, 10ms));
  }
}

}  // namespace lazyverbs
