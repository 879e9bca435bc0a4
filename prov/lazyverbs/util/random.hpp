#pragma once

#include <sys/random.h>

#include <algorithm>
#include <chrono>
#include <cstdint>
#include "util/cancellation.hpp"

namespace lazyverbs {

inline uint64_t random_word() {
  const DeferCancellation defer;
  // The clock stands in where the kernel has no entropy yet: it too differs from call to call.
  auto value = static_cast<uint64_t>(std::chrono::system_clock::now().time_since_epoch().count());
  [[maybe_unused]] const ssize_t size = getrandom(&value, sizeof value, GRND_NONBLOCK);
  return value;
}

// From half to one and a half times `pause`, so that those who fail together do not retry together.
inline std::chrono::microseconds jittered(std::chrono::microseconds pause) {
  return pause / 2 + pause * static_cast<int>(random_word() % 1024) / 1024;
}

// A jittered pause that doubles with each try, up to `longest`.
inline std::chrono::microseconds backoff(std::chrono::microseconds first, unsigned tries,
                                         std::chrono::microseconds longest) {
  return jittered(std::min(first * (1 << std::min(tries, 16U)), longest));
}

}  // namespace lazyverbs
