#pragma once

#include <cstdint>

namespace lazyverbs {

// Two words that come back to the caller when the peer's side has what was posted.
struct Receipt {
  static constexpr uint64_t kTracked = uint64_t{1} << 63;
  // Without kTracked nothing is stored: success is not reported, and failure only with these flags.
  static constexpr uint64_t kUntrackedFlags = 0xfffe;

  void* context = nullptr;
  uint64_t flags = 0;

  bool tracked() const { return (flags & kTracked) != 0; }
};

}  // namespace lazyverbs
