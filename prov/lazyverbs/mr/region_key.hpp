// The keys that the provider chooses. docs/wire-protocol.md has their layout.
#pragma once

#include <rdma/fabric.h>

#include <cstdint>

namespace lazyverbs::region_key {

inline constexpr uint64_t kReadable = uint64_t{1} << 32;
inline constexpr uint64_t kWritable = uint64_t{1} << 33;
// Peers name its bytes by their real addresses, and no access is counted. So where the target's
// processor serves RMA, the key needs no look-up.
inline constexpr uint64_t kPlain = uint64_t{1} << 34;
// The low half is the adapter's rkey, so it needs none anywhere.
inline constexpr uint64_t kHasRkey = uint64_t{1} << 35;
// An initiator can so refuse most wrong keys itself. The target enforces everything again.
inline constexpr uint64_t kCheck = uint64_t{0xfff} << 36;
// Adapters reuse rkeys. They know the region at its address plus these bits, so that an old key
// misses a new region even if both have the same rkey and the same memory.
inline constexpr unsigned kGenerationShift = 48;
inline constexpr uint64_t kGeneration = uint64_t{0x7fff} << kGenerationShift;

constexpr uint64_t check_of(uint64_t key) {
  return ((key & ~kCheck) * 0x9e3779b97f4a7c15) >> 16 & kCheck;
}

constexpr uint64_t bits_for(uint64_t access) {
  return ((access & FI_REMOTE_READ) != 0 ? kReadable : 0) |
         ((access & FI_REMOTE_WRITE) != 0 ? kWritable : 0);
}

// `number` gives the low half and the generation, and `bits` the flags.
constexpr uint64_t make(uint64_t number, uint64_t bits) {
  const uint64_t known = (number & (kGeneration | UINT32_MAX)) | bits;
  return known | check_of(known);
}

// Whether it is a key of ours, with all of these flags.
constexpr bool has(uint64_t key, uint64_t bits) {
  return ((key ^ check_of(key)) & (kCheck | bits)) == bits;
}

constexpr uint64_t iova_of(uint64_t key, uint64_t address) { return address + (key & kGeneration); }

}  // namespace lazyverbs::region_key
