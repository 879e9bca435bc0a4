#pragma once

#include <algorithm>
#include <thread>

#include "util/async_thread.hpp"
#include "util/cancellation.hpp"

namespace lazyverbs {

// Calls `done` until it gives true or `limit` has passed.
template <class Done>
bool wait_for(Clock::duration limit, Done done) {
  using namespace std::chrono_literals;
  const DeferCancellation defer;
  const Clock::time_point start = Clock::now();
  for (;;) {
    const Clock::duration waited = Clock::now() - start;
    if (done()) return true;
    if (waited >= limit) return false;
    std::this_thread::sleep_for(std::clamp<Clock::duration>(waited / 4, 20us, 10ms));
  }
}

// The same under a lock. In between, the async thread and other endpoints get their turn.
template <class Done>
bool wait_for(BiasedLock& lock, Clock::duration limit, Done done) {
  return wait_for(limit, [&] {
    const BiasedLock::Guard guard(lock);
    return done();
  });
}

}  // namespace lazyverbs
