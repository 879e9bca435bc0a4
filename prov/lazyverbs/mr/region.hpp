// Memory that an application has opened to its peers.
#pragma once

#include <algorithm>
#include <array>

#include "cq/counter.hpp"
#include "mr/address_range.hpp"
#include "mr/region_key.hpp"

namespace lazyverbs {

// How a domain's regions are named, and what their owner promises.
struct MrMode {
  bool has_provider_keys = true;
  bool has_virtual_addresses = true;
  // A region's pages stay as they are until it is closed.
  bool is_allocated = true;
  // FI_RMA_EVENT.
  bool counts_accesses = false;

  // Only then can a key do without a look-up.
  bool is_basic() const { return *this == MrMode(); }
  bool operator==(const MrMode&) const = default;
};

struct Region {
  static constexpr size_t kMaxParts = IoVec::kMaxParts;

  // Those in use come first, and are not empty.
  std::array<AddressRange, kMaxParts> parts{};
  size_t size = 0;
  uint64_t access = 0;
  // What peers call its first byte, and the region itself.
  uint64_t start = 0;
  uint64_t key = 0;
  // A region_key that no other region has. With provider keys it is the key.
  uint64_t handle = 0;
  Counter* write_counter = nullptr;

  // It then has one part.
  bool is_device_memory() const {
    return is_device_address(reinterpret_cast<void*>(parts[0].begin));
  }

  // These take addresses as peers give them.
  bool contains(uint64_t address, size_t length) const {
    return AddressRange{start, start + size}.contains(address, length);
  }
  // The contiguous memory from a byte of the region on, cut to `limit`.
  AddressRange run_at(uint64_t address, size_t limit) const {
    size_t offset = address - start;
    const AddressRange* part = parts.data();
    for (; offset >= part->size(); ++part) offset -= part->size();
    return {part->begin + offset, part->begin + offset + std::min(limit, part->size() - offset)};
  }
  // The whole part that has this byte.
  AddressRange part_at(uint64_t address) const {
    const AddressRange* part = parts.data();
    for (size_t offset = address - start; offset >= part->size(); ++part) offset -= part->size();
    return *part;
  }
};

}  // namespace lazyverbs
