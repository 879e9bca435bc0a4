#pragma once

#include <algorithm>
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
  // For numbers from a peer, whose sum may overflow.
  bool contains(uint64_t address, size_t length) const {
    return address >= begin && length <= size() && address - begin <= size() - length;
  }
  // The two must overlap.
  AddressRange within(AddressRange other) const {
    return {std::max(begin, other.begin), std::min(end, other.end)};
  }
  bool operator==(const AddressRange&) const = default;
};

}  // namespace lazyverbs
