// Memory that an application has opened to its peers.
#pragma once

#include <rdma/fabric.h>

#include <cstddef>
#include <cstdint>
#include <optional>
#include <unordered_map>

#include "util/bytes.hpp"
#include "util/immovable.hpp"
#include "util/random.hpp"

namespace lazyverbs {

// An RDM key: the device's key in the low half, then the region's access and a check over both.
// An initiator can so refuse most wrong keys itself, which spares the connection. It is a
// convenience only: the target enforces everything again.
namespace region_key {

constexpr uint64_t with_check(uint64_t known) {
  return known | ((known + 1) * 0x9e3779b97f4a7c15) >> 35 << 34;
}

constexpr uint64_t make(uint32_t device_key, uint64_t access) {
  return with_check(uint64_t{device_key} | uint64_t{(access & FI_REMOTE_READ) != 0} << 32 |
                    uint64_t{(access & FI_REMOTE_WRITE) != 0} << 33);
}

constexpr uint64_t access_of(uint64_t key) {
  return ((key >> 32 & 1) != 0 ? FI_REMOTE_READ : 0) | ((key >> 33 & 1) != 0 ? FI_REMOTE_WRITE : 0);
}

constexpr bool allows(uint64_t key, uint64_t access) {
  return (access & ~access_of(key)) == 0 && key == with_check(key << 30 >> 30);
}

}  // namespace region_key

// A domain's regions, for the accesses that the CPU carries out.
class MrMap : Immovable {
 public:
  void insert(uint64_t key, const void* base, size_t size) {
    regions_[key] = {reinterpret_cast<uintptr_t>(base), size};
  }
  // For a region that no device knows. Random, so that one domain's keys do not fit another's.
  uint64_t unused_key(uint64_t access) const {
    for (;;) {
      const uint64_t key = region_key::make(static_cast<uint32_t>(random_word()), access);
      if (!regions_.contains(key)) return key;
    }
  }
  void erase(uint64_t key) { regions_.erase(key); }

  // The target's side of every access that its CPU serves. Nothing unless the whole range is in the
  // key's region, and that allows `access`. As on a device, a read of no bytes needs no region.
  std::optional<MutableBytes> resolve(uint64_t key, uint64_t address, size_t size,
                                      uint64_t access) const {
    if (size == 0 && access == FI_REMOTE_READ) return MutableBytes();
    const auto found = regions_.find(key);
    if (found == regions_.end() || (access & ~region_key::access_of(key)) != 0) return {};
    const auto [base, extent] = found->second;
    if (address < base || size > extent || address - base > extent - size) return {};
    return MutableBytes(reinterpret_cast<std::byte*>(address), size);
  }

 private:
  struct Range {
    uintptr_t base;
    size_t size;
  };
  std::unordered_map<uint64_t, Range> regions_;
};

}  // namespace lazyverbs
