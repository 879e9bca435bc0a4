#include "mr/mr_map.hpp"

#include "util/random.hpp"

namespace lazyverbs {

uint64_t MrMap::unused_handle(uint64_t bits) const {
  for (;;) {
    const uint64_t handle = region_key::make(random_word(), bits);
    if (!by_handle_.contains(handle)) return handle;
  }
}

Region& MrMap::insert(const Region& region) {
  Region& inserted = by_handle_.emplace(region.handle, region).first->second;
  try {
    if (!mode_.has_provider_keys) by_key_.emplace(region.key, &inserted);
  } catch (const std::bad_alloc&) {
    by_handle_.erase(region.handle);
    throw;
  }
  refresh(inserted);
  return inserted;
}

void MrMap::refresh(const Region& region) {
  for (const AddressRange part : region.parts) areas_.forget(part);
}

void MrMap::erase(const Region& region) {
  by_key_.erase(region.key);
  by_handle_.erase(uint64_t{region.handle});
}

Region* MrMap::find(uint64_t key) {
  if (mode_.has_provider_keys) return find_handle(key);
  const auto found = by_key_.find(key);
  return found != by_key_.end() ? found->second : nullptr;
}

std::optional<MrMap::Target> MrMap::translate(uint64_t key, uint64_t address, size_t size,
                                              uint64_t access) {
  Region* region = find(key);
  std::optional<Target> target;
  if (region == nullptr || (access & ~region->access) != 0 || !region->contains(address, size))
    return target;
  target.emplace().region = region;
  while (target->bytes.size() < size) {
    const size_t done = target->bytes.size();
    const AddressRange run = region->run_at(address + done, size - done);
    if (!is_backed(run, access)) {
      target.reset();
      break;
    }
    target->bytes.append(reinterpret_cast<void*>(run.begin), run.size());
  }
  return target;
}

bool MrMap::reaches(const Region& region, uint64_t address, size_t size, uint64_t access) noexcept {
  return std::ranges::any_of(
             region.parts,
             [&](AddressRange part) { return part.size() != 0 && part.contains(address, size); }) &&
         is_backed({address, address + size}, access);
}

bool MrMap::is_backed(AddressRange range, uint64_t access) noexcept {
  return mode_.is_allocated || range.size() == 0 ||
         areas_.allows(range, (access & FI_REMOTE_WRITE) != 0);
}

}  // namespace lazyverbs
