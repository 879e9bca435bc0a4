#pragma once

#include <optional>

#include "mr/mr_cache.hpp"

namespace lazyverbs {

// Makes one worker's memory handles. It has copies of the cache's entries and regions that the
// worker has used, so a hit writes nothing that another worker touches. For watched memory, it does
// ask the kernel.
class MrCacheView : Immovable {
 public:
  explicit MrCacheView(MrCache& cache);
  ~MrCacheView() { cache_.remove_view(*this); }

  // If the device refuses, that is logged now and then. A descriptor that is not from add_region(),
  // or does not cover the bytes, is ignored.
  Result<MemHandle> reg(const PdRef& pd, Bytes bytes, RegFor purpose, MrDesc desc = nullptr);
  // For bytes that could as well be copied. Their whole region is registered, once it has been used
  // again and if the cache has room for it. Nothing otherwise, or without a region.
  std::optional<MemHandle> reg_if_reused(const PdRef& pd, Bytes bytes, MrDesc desc);

 private:
  friend class MrCache;

  struct Lease {
    // It counts this worker's uses apart from the others'.
    std::shared_ptr<const Registration> registration;
    // Since the cache last asked.
    bool was_used = false;
  };
  struct Region {
    AddressRange range;
    bool is_allocated = false;
    // What reg_if_reused() has left to be copied since it last tried to register.
    size_t copied = 0;
    // It doubles what must be copied before the next try, each time that the cache has no room.
    unsigned times_without_room = 0;
    bool is_refused = false;
  };
  using Lock = std::unique_lock<FutexMutex>;

  // Null unless it covers the range. It may give up the mutex meanwhile.
  Region* region_of(MrDesc desc, AddressRange range, Lock& lock);
  std::optional<MemHandle> hit(const MrCacheKey& wanted);

  MrCache& cache_;
  MemMonitor& monitor_;
  const uintptr_t first_region_;
  // Another thread takes it only to drop a copy, or to ask about its use.
  FutexMutex mutex_;
  std::map<MrCacheKey, Lease> leases_;
  std::unordered_map<uintptr_t, Region> regions_;
  uint64_t hits_ = 0;
  // The cache has dealt with all that came before these. They need only the worker's lock.
  std::optional<uint64_t> generation_;
  uint64_t forks_seen_ = 0;
  const size_t index_;
};

}  // namespace lazyverbs
