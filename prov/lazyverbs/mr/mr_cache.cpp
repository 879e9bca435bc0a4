#include "mr/mr_cache.hpp"

#include "mr/mr_cache_view.hpp"
#include "util/log.hpp"
#include "util/random.hpp"
#include "util/settings.hpp"
#include "verbs/rails.hpp"

namespace lazyverbs {
namespace {

constexpr size_t kMaxEntries = 4096;
constexpr auto kTimeBetweenSweeps = std::chrono::seconds(1);

// What a peer can read goes at the second sweep after its last use. The rest outlasts a phase of
// computing.
unsigned sweeps_to_live(RegFor purpose) { return purpose == RegFor::RemoteReading ? 2 : 20; }

constexpr RegFor kPurposes[] = {RegFor::Sending, RegFor::Receiving, RegFor::RemoteReading};

unsigned access_for(RegFor purpose, const Port& port) {
  switch (purpose) {
    case RegFor::Sending:
      return 0;
    case RegFor::Receiving:
      return read_target_access(port);
    case RegFor::RemoteReading:
      return IBV_ACCESS_REMOTE_READ;
    case RegFor::RemoteWriting:
      return remote_access(FI_REMOTE_WRITE);
  }
  return 0;
}

Result<Registration> register_range(const PdRef& pd, AddressRange range, RegFor purpose) {
  return register_for_rails(
      pd, reinterpret_cast<void*>(range.begin), range.size(),
      access_for(purpose, pd.port()) | (purpose != RegFor::RemoteWriting ? relaxed_ordering() : 0));
}

void log_refusal(const PdRef& pd, AddressRange range, int error) {
  const size_t size = range.size();
  if (is_device_address(reinterpret_cast<void*>(range.begin))) {
    LV_WARN_SPARSE(MR,
                   "%s cannot expose %zu bytes of device memory (%s), so they go through the host; "
                   "for full speed, close other regions",
                   pd.context().name(), size, describe(error));
    return;
  }
  const size_t needed = size + (pd.replica_table() != nullptr ? Rails::kKeptLockable : 0);
  LV_WARN_SPARSE(MR, "%s cannot register %zu bytes (%s), so they are copied; for full speed, %s",
                 pd.context().name(), size, describe(error),
                 remedy_for_device(pd.context().name(), -error, needed).c_str());
}

}  // namespace

MrCache::MrCache(AsyncThread& async_thread, MemMonitor& monitor, size_t rails)
    : executor_{async_thread},
      monitor_(monitor),
      host_{std::min(settings().mr_cache, lockable_memory() / 2 / rails)},
      device_{settings().mr_cache},
      // So that no stray value, and no other domain's descriptor, passes for one of ours.
      first_region_((random_word() >> 2) + 1),
      next_region_(first_region_),
      sweep_(executor_, [this] { sweep(); }) {}

MrCache::~MrCache() {
  const BiasedLock::Guard guard(*executor_.lock);
  sweep_.cancel();
}

MrCache::Pending::~Pending() {
  if (!is_listed) return;
  const BiasedLock::Guard guard(lock);
  unlink();
}

size_t MrCache::add_view(MrCacheView& view) {
  const BiasedLock::Guard guard(*executor_.lock);
  const auto index = static_cast<size_t>(std::ranges::find(views_, nullptr) - views_.begin());
  if (index == views_.size()) views_.emplace_back();
  views_[index] = &view;
  return index;
}

void MrCache::remove_view(MrCacheView& view) {
  const BiasedLock::Guard guard(*executor_.lock);
  views_[view.index_] = nullptr;
  counts_.hits += view.hits_;
}

template <class Visit>
void MrCache::for_each_view(Views views, Visit visit) {
  for (; views != 0; views &= views - 1) {
    for (auto index = static_cast<size_t>(std::countr_zero(views)); index < views_.size();
         index += 64) {
      if (views_[index] == nullptr) continue;
      const std::lock_guard guard(views_[index]->mutex_);
      visit(*views_[index]);
    }
  }
}

MrCache::Counts MrCache::counts() {
  const BiasedLock::Guard guard(*executor_.lock);
  Counts total = counts_;
  for_each_view(~Views{0}, [&](const MrCacheView& view) { total.hits += view.hits_; });
  return total;
}

MrDesc MrCache::add_region(AddressRange range, bool is_allocated) {
  const BiasedLock::Guard guard(*executor_.lock);
  regions_[next_region_] = {range, is_allocated};
  return reinterpret_cast<MrDesc>(next_region_++);
}

void MrCache::remove_region(MrDesc desc) {
  const auto region = reinterpret_cast<uintptr_t>(desc);
  const BiasedLock::Guard guard(*executor_.lock);
  for_each_view(regions_.extract(region).mapped().views,
                [&](MrCacheView& view) { view.regions_.erase(region); });
  drop_region(region);
}

void MrCache::refresh_region(MrDesc desc) {
  const BiasedLock::Guard guard(*executor_.lock);
  drop_region(reinterpret_cast<uintptr_t>(desc));
}

void MrCache::drop_region(uintptr_t region) {
  for (const RegFor purpose : kPurposes)
    drop_overlapping({{region, purpose}, AddressRange::everything()}, [](const Entry&) {});
}

void MrCache::copy_region(MrCacheView& view, uintptr_t region) {
  const BiasedLock::Guard guard(*executor_.lock);
  const auto found = regions_.find(region);
  if (found == regions_.end()) return;
  found->second.views |= Views{1} << view.index_ % 64;
  view.regions_[region] = {found->second.range, found->second.is_allocated};
}

bool MrCache::could_take(const Key& wanted) {
  const BiasedLock::Guard guard(*executor_.lock);
  if (wanted.group.region == 0 && !forget_changed()) return false;
  const Budget& budget = budget_for(wanted.range);
  return find_serving(entries_, wanted) != nullptr ||
         (wanted.range.size() <= budget.limit - budget.bytes && entries_.size() < kMaxEntries);
}

Result<MemHandle> MrCache::reg(MrCacheView& view, const PdRef& pd, Key wanted) {
  const Group group = wanted.group;
  Pending pending(*executor_.lock);
  pending.key = wanted;
  if (group.purpose != RegFor::RemoteWriting) {
    const BiasedLock::Guard guard(*executor_.lock);
    const bool may_cache =
        wanted.range.size() <= budget_for(wanted.range).limit && catch_up(view, group.region == 0);
    if (Entry* entry = may_cache ? find_serving(entries_, wanted) : nullptr) {
      ++counts_.hits;
      return lend(view, *entry);
    }
    ++counts_.misses;
    // Watched before it is pinned, so that no change falls between the two. What it is merged with
    // is watched already.
    if (may_cache &&
        (group.region != 0 ? regions_.contains(group.region) : monitor_.watch(wanted.range))) {
      if (group.purpose != RegFor::RemoteReading) pending.key.range = merge(wanted);
      pending_.push_back(pending);
      pending.is_listed = pending.is_wanted = true;
    }
  }

  AddressRange range = pending.key.range;
  auto created = register_range(pd, range, group.purpose);
  if (!created && range != wanted.range) {
    range = wanted.range;
    created = register_range(pd, range, group.purpose);
  }
  if (!created) {
    if (group.purpose != RegFor::RemoteWriting) log_refusal(pd, range, created.error());
    return created.failure();
  }
  auto registration = std::make_shared<const Registration>(created.take());
  if (!pending.is_listed) return MemHandle(std::move(registration));

  const BiasedLock::Guard guard(*executor_.lock);
  pending.unlink();
  pending.is_listed = false;
  return pending.is_wanted ? lend(view, keep({group, range}, std::move(registration)))
                           : MemHandle(std::move(registration));
}

// The view's own thread is the caller, and all others need our lock, so it needs no mutex.
MemHandle MrCache::lend(MrCacheView& view, Entry& entry) {
  note_use(entry);
  entry.views |= Views{1} << view.index_ % 64;
  auto lease = view.leases_.find(entry.key);
  if (lease == view.leases_.end()) {
    struct alignas(kCacheLine) Holder {
      std::shared_ptr<const Registration> registration;
    };
    const std::shared_ptr<const Registration> counted_apart(
        std::make_shared<Holder>(Holder{entry.registration}), entry.registration.get());
    lease = view.leases_.emplace(entry.key, MrCacheView::Lease{counted_apart}).first;
  }
  return MemHandle(lease->second.registration);
}

void MrCache::note_use(Entry& entry) {
  entry.idle_sweeps = 0;
  entry.unlink();
  by_age_.push_back(entry);
}

// False if nothing that is kept may be used.
bool MrCache::catch_up(MrCacheView& view, bool is_watched) {
  if (is_watched) {
    const uint64_t generation = monitor_.generation();
    if (!forget_changed()) return false;
    view.generation_ = generation;
    return true;
  }
  view.forks_seen_ = MemMonitor::harmful_forks();
  if (std::exchange(forks_seen_, view.forks_seen_) == view.forks_seen_) return true;
  counts_.invalidations += drop_if([](const Entry&) { return true; });
  for (Pending& pending : pending_) pending.is_wanted = false;
  return true;
}

bool MrCache::forget_changed() {
  return monitor_.drain(position_, [this](AddressRange changed) {
    for (const RegFor purpose : kPurposes)
      drop_overlapping({{0, purpose}, changed}, [this](const Entry&) { ++counts_.invalidations; });
  });
}

// Replaces the entries that overlap the range, and gives the range that would serve them too.
AddressRange MrCache::merge(const Key& key) {
  AddressRange whole = key.range;
  drop_entries(key, [&](const Entry& entry) {
    whole = {std::min(whole.begin, entry.key.range.begin),
             std::max(whole.end, entry.key.range.end)};
  });
  // A window that slides along a buffer would otherwise register ever more.
  return whole.size() <= std::min(8 * key.range.size(), budget_for(whole).limit) ? whole
                                                                                 : key.range;
}

MrCache::Entry& MrCache::keep(const Key& key, std::shared_ptr<const Registration> registration) {
  // Another worker may have been quicker.
  if (Entry* entry = find_serving(entries_, key)) return *entry;
  if (key.group.purpose != RegFor::RemoteReading) drop_entries(key, [](const Entry&) {});
  Budget& budget = budget_for(key.range);
  // One that a view has used gets a second chance, but no more while others go on using theirs.
  for (size_t chances = entries_.size();
       budget.bytes + key.range.size() > budget.limit || entries_.size() == kMaxEntries;) {
    Entry& oldest = by_age_.front();
    if (entries_.size() != kMaxEntries && &budget_for(oldest.key.range) != &budget) {
      oldest.unlink();
      by_age_.push_back(oldest);
    } else if (chances == 0 || !take_use(oldest)) {
      drop(oldest);
    } else {
      --chances;
      note_use(oldest);
    }
  }
  if (entries_.empty()) {
    sweep_.arm(kTimeBetweenSweeps);
    longest_ = 0;
  }
  Entry& entry = entries_[key];
  entry.key = key;
  entry.registration = std::move(registration);
  by_age_.push_back(entry);
  budget.bytes += key.range.size();
  longest_ = std::max(longest_, key.range.size());
  return entry;
}

template <class Visit>
void MrCache::for_each_lease(const Entry& entry, Visit visit) {
  for_each_view(entry.views, [&](MrCacheView& view) {
    if (const auto lease = view.leases_.find(entry.key); lease != view.leases_.end())
      visit(lease->second);
  });
}

bool MrCache::is_idle(const Entry& entry) {
  bool is_idle = true;
  for_each_lease(entry, [&](const MrCacheView::Lease& lease) {
    is_idle = is_idle && lease.registration.use_count() == 1;
  });
  return is_idle;
}

// Whether a view has had a hit since the last call.
bool MrCache::take_use(const Entry& entry) {
  bool was_used = false;
  for_each_lease(entry, [&](MrCacheView::Lease& lease) {
    was_used = std::exchange(lease.was_used, false) || was_used;
  });
  return was_used;
}

void MrCache::drop(Entry& entry) {
  for_each_view(entry.views, [&](MrCacheView& view) { view.leases_.erase(entry.key); });
  budget_for(entry.key.range).bytes -= entry.key.range.size();
  entry.unlink();
  entries_.erase(Key(entry.key));
}

template <class Visit>
void MrCache::drop_entries(const Key& key, Visit visit) {
  const AddressRange range = key.range;
  auto next = entries_.lower_bound(
      {key.group, {range.begin - std::min<uintptr_t>(range.begin, longest_), 0}});
  while (next != entries_.end() && next->first.group == key.group &&
         next->first.range.begin < range.end) {
    Entry& entry = (next++)->second;
    if (!entry.key.range.overlaps(range)) continue;
    visit(entry);
    drop(entry);
  }
}

template <class Visit>
void MrCache::drop_overlapping(const Key& key, Visit visit) {
  drop_entries(key, visit);
  for (Pending& pending : pending_) {
    if (pending.key.group == key.group && pending.key.range.overlaps(key.range))
      pending.is_wanted = false;
  }
}

template <class Unwanted>
size_t MrCache::drop_if(Unwanted unwanted) {
  const size_t before = entries_.size();
  for (auto next = entries_.begin(); next != entries_.end();) {
    if (Entry& entry = (next++)->second; unwanted(entry)) drop(entry);
  }
  return before - entries_.size();
}

bool MrCache::drop_idle() {
  const BiasedLock::Guard guard(*executor_.lock);
  return drop_if([this](const Entry& entry) { return is_idle(entry); }) != 0;
}

void MrCache::sweep() {
  drop_if([this](Entry& entry) {
    if (take_use(entry)) note_use(entry);
    entry.idle_sweeps = is_idle(entry) ? entry.idle_sweeps + 1 : 0;
    return entry.idle_sweeps >= sweeps_to_live(entry.key.group.purpose);
  });
  if (!entries_.empty()) sweep_.arm(kTimeBetweenSweeps);
}

}  // namespace lazyverbs
