#pragma once

#include "mr/accessible_areas.hpp"
#include "mr/mr_map.hpp"

namespace lazyverbs {

// One worker's copies of the regions that its peers have named, and the checks of the accesses that
// it carries out. Everything here runs under the worker's lock.
class MrMapView : Immovable {
 public:
  struct Target {
    Region* region;
    IoVec bytes;
  };

  // `user` must call forget(). Unless it `counts`, it is none of the RegionCounters' targets.
  MrMapView(MrMap& map, MemMonitor& monitor, MrMap::User& user, std::shared_ptr<BiasedLock> lock,
            bool counts = false)
      : mode_(map.mode()),
        counts_(counts),
        areas_(monitor),
        map_(map),
        member_(map.users(), user, std::move(lock)) {}

  const MrMode& mode() const { return mode_; }

  void forget(uint64_t handle) noexcept;

  Region* find_handle(uint64_t handle) noexcept {
    const auto found = by_handle_.find(handle);
    if (found == by_handle_.end()) [[unlikely]]
      return fetch(handle);
    return &found->second;
  }

  // For an access as the application at a peer has named it. Nothing unless the whole range is in
  // the key's region, is mapped, and allows `access`.
  std::optional<Target> translate(uint64_t key, uint64_t address, size_t size, uint64_t access);

  // The same for a transport, which has a handle and a real address in host memory. As on an
  // adapter, a read of no
  // bytes needs no region.
  [[gnu::always_inline]] std::optional<MutableBytes> resolve(uint64_t handle, uint64_t address,
                                                             size_t size, uint64_t access) {
    if (size == 0 && access == FI_REMOTE_READ) return MutableBytes();
    const Region* region = find_handle(handle);
    if (region == nullptr || (region_key::bits_for(access) & ~handle) != 0) return {};
    const bool is_plain =
        (handle & region_key::kPlain) != 0 && region->parts[0].contains(address, size);
    if (!is_plain && !reaches(*region, address, size, access)) return {};
    return MutableBytes(reinterpret_cast<std::byte*>(address), size);
  }

 private:
  Region* find(uint64_t key);
  [[gnu::cold]] Region* fetch(uint64_t handle) noexcept;
  [[gnu::cold]] Region* keep(const std::optional<Region>& region) noexcept;
  bool reaches(const Region& region, uint64_t address, size_t size, uint64_t access) noexcept;
  bool is_backed(AddressRange range, uint64_t access) noexcept;

  const MrMode mode_;
  const bool counts_;
  std::unordered_map<uint64_t, Region> by_handle_;
  // Only for the application's own keys.
  std::unordered_map<uint64_t, Region*> by_key_;
  AccessibleAreas areas_;
  MrMap& map_;
  const MrMap::Users::Member member_;
};

}  // namespace lazyverbs
