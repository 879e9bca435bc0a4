// The keys that the provider chooses. docs/wire-protocol.md has their layout.
#pragma once

#include <rdma/fabric.h>

#include <cstdint>

namespace lazyverbs::region_key {

// Adapters reuse rkeys. They know a region at an address that has its generation added, so that an
// old key misses a new region even if both have the same rkey and the same memory.
inline constexpr unsigned kGenerationShift = 32;
inline constexpr uint64_t kLastGeneration = 0x7fff;

inline constexpr uint64_t kReadable = uint64_t{1} << 48;
inline constexpr uint64_t kWritable = uint64_t{1} << 49;
// Peers name its bytes by their real addresses, and no access is counted. So where the target's
// processor serves RMA, the key needs no look-up.
inline constexpr uint64_t kPlain = uint64_t{1} << 50;
// The low half is the adapter's rkey, so it needs none anywhere.
inline constexpr uint64_t kHasRkey = uint64_t{1} << 51;

// The top 12 bits make this zero. An initiator can so refuse most wrong keys itself, and the target
// enforces everything again. The factor's low 12 bits are 1, so those bits simply add to it.
constexpr uint64_t checksum(uint64_t key) { return key * 0x9e3779b97f4a7001 >> 52; }

constexpr uint64_t bits_for(uint64_t access) {
  return ((access & FI_REMOTE_READ) != 0 ? kReadable : 0) |
         ((access & FI_REMOTE_WRITE) != 0 ? kWritable : 0);
}

// `number` gives the low half and the generation, and `bits` the flags.
constexpr uint64_t make(uint64_t number, uint64_t bits) {
  const uint64_t known = (number & (kLastGeneration << kGenerationShift | UINT32_MAX)) | bits;
  return known - (checksum(known) << 52);
}

// Whether it is a key of ours, with all of these flags.
constexpr bool has(uint64_t key, uint64_t bits) {
  return (key & bits) == bits && checksum(key) == 0;
}

constexpr uint64_t iova_of(uint64_t key, uint64_t address) {
  return address + (key >> kGenerationShift << 48);
}

}  // namespace lazyverbs::region_key
