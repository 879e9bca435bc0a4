#include "mr/mr_map.hpp"

#include "util/random.hpp"

namespace lazyverbs {

uint64_t MrMap::unused_handle(uint64_t bits) {
  for (;;) {
    const uint64_t handle = region_key::make(random_word(), bits);
    const std::lock_guard guard(mutex_);
    if (!by_handle_.contains(handle)) return handle;
  }
}

bool MrMap::insert(const Region& region) {
  const std::lock_guard guard(mutex_);
  if (by_key_.contains(region.key)) return false;
  const auto [entry, is_new] = by_handle_.emplace(region.handle, Entry{region});
  try {
    if (is_new && !mode_.has_provider_keys) by_key_.emplace(region.key, &entry->second);
  } catch (const std::bad_alloc&) {
    by_handle_.erase(entry);
    throw;
  }
  return is_new;
}

template <class Change>
void MrMap::change(uint64_t handle, Change apply) noexcept {
  std::unique_lock lock(mutex_);
  Entry& entry = by_handle_.find(handle)->second;
  apply(entry);
  const Users::Mask users = entry.users;
  lock.unlock();
  if (users != 0) users_.visit(users, [handle](User& user) { user.forget_region(handle); });
}

// The key stays taken until its rkeys are being revoked, which its next region waits for.
void MrMap::erase(uint64_t handle) noexcept {
  change(handle, [](Entry& entry) { entry.is_closing = true; });
  const std::lock_guard guard(mutex_);
  by_key_.erase(by_handle_.extract(handle).mapped().region.key);
}

void MrMap::set_write_counter(uint64_t handle, Counter& counter) noexcept {
  change(handle, [&](Entry& entry) { entry.region.write_counter = &counter; });
}

void MrMap::refresh(uint64_t handle) noexcept {
  change(handle, [](Entry& /*entry*/) {});
}

std::optional<Region> MrMap::copy_of(Entry& entry, const Users::Member& user) {
  if (entry.is_closing) return std::nullopt;
  entry.users |= user.bit();
  return entry.region;
}

std::optional<Region> MrMap::copy_by_handle(uint64_t handle, const Users::Member& user) {
  const std::lock_guard guard(mutex_);
  const auto found = by_handle_.find(handle);
  return found != by_handle_.end() ? copy_of(found->second, user) : std::nullopt;
}

std::optional<Region> MrMap::copy_by_key(uint64_t key, const Users::Member& user) {
  const std::lock_guard guard(mutex_);
  const auto found = by_key_.find(key);
  return found != by_key_.end() ? copy_of(*found->second, user) : std::nullopt;
}

}  // namespace lazyverbs
