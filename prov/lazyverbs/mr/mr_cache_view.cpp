#include "mr/mr_cache_view.hpp"

#include "util/settings.hpp"

namespace lazyverbs {

MrCacheView::MrCacheView(MrCache& cache)
    : cache_(cache),
      monitor_(cache.monitor_),
      first_region_(cache.first_region_),
      index_(cache.add_view(*this)) {}

MrCacheView::Region* MrCacheView::region_of(MrDesc desc, AddressRange range, Lock& lock) {
  // No domain makes more, so other values are not worth the cache's lock.
  constexpr uint64_t kMostRegions = uint64_t{1} << 44;
  const auto name = reinterpret_cast<uintptr_t>(desc);
  if (desc == nullptr || name - first_region_ >= kMostRegions) return nullptr;
  auto found = regions_.find(name);
  if (found == regions_.end()) {
    lock.unlock();
    cache_.copy_region(*this, name);
    lock.lock();
    found = regions_.find(name);
  }
  return found != regions_.end() && found->second.range.contains(range) ? &found->second : nullptr;
}

std::optional<MemHandle> MrCacheView::hit(const MrCacheKey& wanted) {
  Lease* lease = find_serving(leases_, wanted);
  if (lease == nullptr) return std::nullopt;
  const bool is_current = wanted.group.region != 0
                              ? MemMonitor::harmful_forks() == forks_seen_
                              : generation_ && monitor_.is_unchanged_since(*generation_);
  if (!is_current) return std::nullopt;
  ++hits_;
  lease->was_used = true;
  return MemHandle(lease->registration);
}

Result<MemHandle> MrCacheView::reg(const PdRef& pd, Bytes bytes, RegFor purpose, MrDesc desc) {
  if (is_device_address(bytes.data())) [[unlikely]] {
    const std::shared_ptr<DeviceMemory> memory = DeviceMemory::at(bytes.data());
    if (!memory) return Failure{-FI_EINVAL};
    if (purpose != RegFor::RemoteReading) return MemHandle(memory->registration);
    desc = memory->cached_as;
  }

  Lock lock(mutex_);
  MrCacheKey wanted{{0, purpose}, AddressRange::of(bytes)};
  if (const Region* region = region_of(desc, wanted.range, lock); region && region->is_allocated)
    wanted.group.region = reinterpret_cast<uintptr_t>(desc);
  if (std::optional<MemHandle> memh = hit(wanted)) return std::move(*memh);
  lock.unlock();
  return cache_.reg(*this, pd, wanted);
}

std::optional<MemHandle> MrCacheView::reg_if_reused(const PdRef& pd, Bytes bytes, MrDesc desc) {
  Lock lock(mutex_);
  MrCacheKey wanted{{0, RegFor::Sending}, AddressRange::of(bytes)};
  Region* region = region_of(desc, wanted.range, lock);
  if (region == nullptr || region->is_refused) return std::nullopt;
  if (region->is_allocated) wanted.group.region = reinterpret_cast<uintptr_t>(desc);
  if (std::optional<MemHandle> memh = hit(wanted)) return memh;
  // A region that is made for one message would cost a registration each time.
  region->copied += bytes.size();
  if (region->copied >> region->times_without_room <= settings().eager_limit) return std::nullopt;
  region->copied = 0;
  constexpr unsigned kMostDoublings = 20;
  region->times_without_room = std::min(region->times_without_room + 1, kMostDoublings);
  const MrCacheKey whole{wanted.group, region->range};
  lock.unlock();

  if (!cache_.could_take(whole)) return std::nullopt;
  auto memh = cache_.reg(*this, pd, whole);
  lock.lock();
  // Memory that cannot be watched is not kept.
  if (region = region_of(desc, wanted.range, lock); region != nullptr) {
    region->is_refused = !memh || find_serving(leases_, wanted) == nullptr;
    region->times_without_room = 0;
  }
  return memh ? std::optional(memh.take()) : std::nullopt;
}

}  // namespace lazyverbs
