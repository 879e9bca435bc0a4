#include "mr/mr_map_view.hpp"

#include <algorithm>

#include "util/log.hpp"

namespace lazyverbs {

void MrMapView::forget(uint64_t handle) noexcept {
  if (const auto copy = by_handle_.extract(handle)) by_key_.erase(copy.mapped().key);
}

Region* MrMapView::fetch(uint64_t handle) noexcept {
  return keep(map_.copy_by_handle(handle, member_));
}

Region* MrMapView::keep(const std::optional<Region>& region) noexcept {
  if (!region) return nullptr;
  try {
    Region& copy = by_handle_.emplace(region->handle, *region).first->second;
    if (!mode_.has_provider_keys) by_key_.emplace(copy.key, &copy);
    if (!counts_) copy.write_counter = nullptr;
    // It is new, or has been refreshed.
    for (const AddressRange part : copy.parts) areas_.forget(part);
    return &copy;
  } catch (const std::bad_alloc&) {
    by_handle_.erase(region->handle);
    LV_WARN(MR, "no memory to serve an access to a region, which is refused; free some");
    return nullptr;
  }
}

inline Region* MrMapView::find(uint64_t key) {
  if (mode_.has_provider_keys) return find_handle(key);
  const auto found = by_key_.find(key);
  return found != by_key_.end() ? found->second : keep(map_.copy_by_key(key, member_));
}

std::optional<MrMapView::Target> MrMapView::translate(uint64_t key, uint64_t address, size_t size,
                                                      uint64_t access) {
  Region* region = find(key);
  std::optional<Target> target;
  if (region == nullptr || (access & ~region->access) != 0 || !region->contains(address, size))
    return target;
  target.emplace().region = region;
  while (target->bytes.size() < size) {
    const size_t done = target->bytes.size();
    const AddressRange run = region->run_at(address + done, size - done);
    if (!region->is_device_memory() && !is_backed(run, access)) {
      target.reset();
      break;
    }
    target->bytes.append(reinterpret_cast<void*>(run.begin), run.size());
  }
  return target;
}

bool MrMapView::reaches(const Region& region, uint64_t address, size_t size,
                        uint64_t access) noexcept {
  return !region.is_device_memory() && std::ranges::any_of(region.parts, [&](AddressRange part) {
    return part.size() != 0 && part.contains(address, size);
  }) && is_backed({address, address + size}, access);
}

bool MrMapView::is_backed(AddressRange range, uint64_t access) noexcept {
  return mode_.is_allocated || range.size() == 0 ||
         areas_.allows(range, (access & FI_REMOTE_WRITE) != 0);
}

}  // namespace lazyverbs
