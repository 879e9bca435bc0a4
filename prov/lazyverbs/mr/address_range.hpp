#pragma once

#include <cstdint>

#include "util/bytes.hpp"

namespace lazyverbs {

struct AddressRange {
  uintptr_t begin = 0;
  uintptr_t end = 0;

  static AddressRange of(Bytes bytes) {
    const auto begin = reinterpret_cast<uintptr_t>(bytes.data());
    return {begin, begin + bytes.size()};
  }
  static constexpr AddressRange everything() { return {0, UINTPTR_MAX}; }

  size_t size() const { return end - begin; }
  bool overlaps(AddressRange other) const { return begin < other.end && other.begin < end; }
  bool contains(AddressRange other) const { return begin <= other.begin && other.end <= end; }
  bool operator==(const AddressRange&) const = default;
};

}  // namespace lazyverbs
