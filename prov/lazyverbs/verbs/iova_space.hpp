#pragma once

#include <algorithm>
#include <atomic>
#include <bit>
#include <cstdint>

#include "util/mapping.hpp"

namespace lazyverbs {

// Addresses by which an adapter knows memory. Adapters reuse rkeys, but these never come again, so
// a stale rkey reaches nothing. It is safe from any thread.
class IovaSpace {
 public:
  // They are apart from each other, and from those of region_key.
  static constexpr uint64_t kOfRegions = uint64_t{2} << 62;
  static constexpr uint64_t kOfFragments = uint64_t{3} << 62;

  explicit IovaSpace(uint64_t first) : first_(first) {}

  // It is aligned as the memory is, which lets the adapter use large pages.
  uint64_t take(uintptr_t base, size_t size) {
    constexpr uint64_t kExtent = uint64_t{1} << 61;
    const uint64_t unit = std::bit_ceil(std::clamp(size, page_size(), size_t{1} << 30));
    const uint64_t start = used_.fetch_add(size + 2 * unit) % kExtent;
    return first_ + ((start + unit - 1) & ~(unit - 1)) + (base & (unit - 1));
  }

 private:
  const uint64_t first_;
  std::atomic<uint64_t> used_ = 0;
};

}  // namespace lazyverbs
