#pragma once

#include <optional>
#include <unordered_map>

#include "mr/accessible_areas.hpp"
#include "mr/region.hpp"

namespace lazyverbs {

// A domain's regions, and the checks of the accesses that its processor carries out. Everything
// here runs under the domain's lock.
class MrMap : Immovable {
 public:
  struct Target {
    Region* region;
    IoVec bytes;
  };

  MrMap(MrMode mode, MemMonitor& monitor) : mode_(mode), areas_(monitor) {}

  const MrMode& mode() const { return mode_; }

  // Random, so that neither an old key nor another domain's fits. `bits` are region_key's.
  uint64_t unused_handle(uint64_t bits) const;
  // Its key and its handle must be unused.
  Region& insert(const Region& region);
  void erase(const Region& region);
  // Its mappings may have changed in ways that nothing reports.
  void refresh(const Region& region);

  Region* find(uint64_t key);
  Region* find_handle(uint64_t handle) {
    const auto found = by_handle_.find(handle);
    return found != by_handle_.end() ? &found->second : nullptr;
  }

  // For an access as the application at a peer has named it. Nothing unless the whole range is in
  // the key's region, is mapped, and allows `access`.
  std::optional<Target> translate(uint64_t key, uint64_t address, size_t size, uint64_t access);

  // The same for a transport, which has a handle and a real address. As on a device, a read of no
  // bytes needs no region.
  std::optional<MutableBytes> resolve(uint64_t handle, uint64_t address, size_t size,
                                      uint64_t access) {
    if (size == 0 && access == FI_REMOTE_READ) return MutableBytes();
    const Region* region = find_handle(handle);
    if (region == nullptr || (region_key::bits_for(access) & ~handle) != 0) return {};
    const bool is_plain =
        (handle & region_key::kPlain) != 0 && region->parts[0].contains(address, size);
    if (!is_plain && !reaches(*region, address, size, access)) return {};
    return MutableBytes(reinterpret_cast<std::byte*>(address), size);
  }

 private:
  bool reaches(const Region& region, uint64_t address, size_t size, uint64_t access) noexcept;
  bool is_backed(AddressRange range, uint64_t access) noexcept;

  const MrMode mode_;
  std::unordered_map<uint64_t, Region> by_handle_;
  // Only for the application's own keys.
  std::unordered_map<uint64_t, Region*> by_key_;
  AccessibleAreas areas_;
};

}  // namespace lazyverbs
