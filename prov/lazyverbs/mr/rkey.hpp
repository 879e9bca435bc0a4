#pragma once

#include <cstdint>

#include "mr/address_range.hpp"

namespace lazyverbs {

// What a look-up tells a peer of a region. It goes on the wire as it is. Both ranges are in the
// addresses that the peer's application gives.
struct Rkey {
  // The transport can reach the extent. Otherwise its bytes go in packets.
  static constexpr uint32_t kMapped = 1;

  AddressRange region;
  // The part of it to which `address` and `key` apply.
  AddressRange extent;
  // For Ep::put and Ep::get of the extent's first byte.
  uint64_t address = 0;
  uint64_t key = 0;
  uint64_t handle = 0;
  // FI_REMOTE_READ and FI_REMOTE_WRITE: what is allowed, and what a counter must hear of.
  uint16_t access = 0;
  uint16_t counted = 0;
  uint32_t flags = 0;

  bool is_mapped() const { return (flags & kMapped) != 0; }
};
static_assert(sizeof(Rkey) == 64);

}  // namespace lazyverbs
