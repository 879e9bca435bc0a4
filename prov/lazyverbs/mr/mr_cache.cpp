#include "mr/mr_cache.hpp"

#include "util/log.hpp"
#include "util/random.hpp"
#include "util/settings.hpp"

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

}  // namespace

MrCache::MrCache(const Executor& executor, MemMonitor& monitor)
    : monitor_(monitor),
      limit_(std::min(settings().mr_cache, lockable_memory() / 2)),
      // So that no stray value, and no other domain's descriptor, passes for one of ours.
      last_region_(random_word() >> 2),
      sweep_(executor, [this] { sweep(); }) {}

MrDesc MrCache::add_region(AddressRange range, bool is_allocated) {
  regions_[++last_region_] = {range, is_allocated};
  return reinterpret_cast<MrDesc>(last_region_);
}

void MrCache::remove_region(MrDesc desc) {
  regions_.erase(reinterpret_cast<uintptr_t>(desc));
  refresh_region(desc);
}

void MrCache::refresh_region(MrDesc desc) {
  const auto region = reinterpret_cast<uintptr_t>(desc);
  for (const RegFor purpose : kPurposes)
    drop_overlapping({region, purpose}, AddressRange::everything(), [](const Entry&) {});
}

uintptr_t MrCache::region_of(MrDesc desc, AddressRange range) {
  const auto found = regions_.find(reinterpret_cast<uintptr_t>(desc));
  if (found == regions_.end() || !found->second.is_allocated ||
      !found->second.range.contains(range))
    return 0;
  if (const uint64_t forks = MemMonitor::harmful_forks();
      std::exchange(forks_seen_, forks) != forks) {
    counts_.invalidations += drop_if([](const Entry&) { return true; });
  }
  return found->first;
}

Result<MemHandle> MrCache::reg(const PdRef& pd, Bytes bytes, RegFor purpose, MrDesc desc) {
  if (purpose == RegFor::RemoteWriting) {
    auto created = register_memory(pd, bytes.data(), bytes.size(), access_for(purpose, pd.port()));
    if (!created) return created.failure();
    return MemHandle(std::make_shared<const Registration>(created.take()));
  }
  AddressRange range = AddressRange::of(bytes);
  const Group group{region_of(desc, range), purpose};
  const bool may_cache = range.size() <= limit_ && (group.region != 0 || forget_changed());
  if (Entry* entry = may_cache ? find(group, range) : nullptr) {
    ++counts_.hits;
    entry->idle_sweeps = 0;
    entry->unlink();
    by_age_.push_back(*entry);
    return MemHandle(entry->registration);
  }

  ++counts_.misses;
  // Watched before it is pinned, so that no change falls between the two. What it is merged with is
  // watched already.
  const bool is_kept = may_cache && (group.region != 0 || monitor_.watch(range));
  const AddressRange asked = range;
  if (is_kept && purpose != RegFor::RemoteReading) range = merge(group, range);
  const auto register_range = [&] {
    return register_memory(pd, reinterpret_cast<void*>(range.begin), range.size(),
                           access_for(purpose, pd.port()) | relaxed_ordering());
  };
  auto created = register_range();
  if (!created && range.size() != asked.size()) {
    range = asked;
    created = register_range();
  }
  if (!created) {
    LV_WARN_SPARSE(MR, "%s cannot register %zu bytes (%s), so they are copied; for full speed, %s",
                   pd.context().name(), bytes.size(), describe(created.error()),
                   remedy_for_device(pd.context().name(), -created.error(), bytes.size()).c_str());
    return created.failure();
  }
  auto registration = std::make_shared<const Registration>(created.take());
  if (is_kept) keep({group, range.begin, range.end}, registration);
  return MemHandle(std::move(registration));
}

std::optional<MemHandle> MrCache::reg_if_reused(const PdRef& pd, Bytes bytes, MrDesc desc) {
  const AddressRange range = AddressRange::of(bytes);
  const auto found = regions_.find(reinterpret_cast<uintptr_t>(desc));
  if (found == regions_.end()) return std::nullopt;
  Region& region = found->second;
  if (region.is_refused || !region.range.contains(range)) return std::nullopt;
  const Group group{region_of(desc, range), RegFor::Sending};
  if (group.region == 0 && !forget_changed()) return std::nullopt;
  if (find(group, range) == nullptr) {
    // A region that is made for one message would cost a registration each time.
    region.copied += bytes.size();
    if (region.copied <= settings().eager_limit || region.range.size() > limit_ - bytes_ ||
        entries_.size() == kMaxEntries) {
      return std::nullopt;
    }
    region.copied = 0;
    bytes = {reinterpret_cast<const std::byte*>(region.range.begin), region.range.size()};
  }
  auto memh = reg(pd, bytes, RegFor::Sending, desc);
  // Memory that cannot be watched is not kept.
  region.is_refused = !memh || find(group, range) == nullptr;
  return memh ? std::optional(memh.take()) : std::nullopt;
}

bool MrCache::forget_changed() {
  return monitor_.drain(position_, [this](AddressRange changed) {
    for (const RegFor purpose : kPurposes) {
      drop_overlapping({0, purpose}, changed, [this](const Entry&) { ++counts_.invalidations; });
    }
  });
}

// Replaces the entries that overlap the range, and gives the range that would serve them too.
AddressRange MrCache::merge(Group group, AddressRange range) {
  AddressRange whole = range;
  drop_overlapping(group, range, [&](const Entry& entry) {
    whole = {std::min(whole.begin, entry.range().begin), std::max(whole.end, entry.range().end)};
  });
  // A window that slides along a buffer would otherwise register ever more.
  return whole.size() <= std::min(8 * range.size(), limit_) ? whole : range;
}

MrCache::Entry* MrCache::find(Group group, AddressRange range) {
  const auto serves = [&](const Entry& entry) {
    // A peer gets a key to the bytes that it is sent, and to no others.
    return entry.group() == group &&
           (group.purpose == RegFor::RemoteReading ? entry.range() == range
                                                   : entry.range().contains(range));
  };
  const auto next = entries_.lower_bound({group, range.begin, range.end});
  if (next != entries_.end() && serves(next->second)) return &next->second;
  if (next == entries_.begin()) return nullptr;
  Entry& before = std::prev(next)->second;
  return serves(before) ? &before : nullptr;
}

void MrCache::keep(const Key& key, std::shared_ptr<const Registration> registration) {
  if (entries_.empty()) {
    sweep_.arm(kTimeBetweenSweeps);
    longest_ = 0;
  }
  Entry& entry = entries_[key];
  entry.key = key;
  entry.registration = std::move(registration);
  by_age_.push_back(entry);
  bytes_ += entry.range().size();
  longest_ = std::max(longest_, entry.range().size());
  while (bytes_ > limit_ || entries_.size() > kMaxEntries) drop(by_age_.front());
}

void MrCache::drop(Entry& entry) {
  bytes_ -= entry.range().size();
  entry.unlink();
  entries_.erase(Key(entry.key));
}

template <class Visit>
void MrCache::drop_overlapping(Group group, AddressRange range, Visit visit) {
  auto next =
      entries_.lower_bound({group, range.begin - std::min<uintptr_t>(range.begin, longest_), 0});
  while (next != entries_.end() && next->second.group() == group &&
         next->second.range().begin < range.end) {
    Entry& entry = (next++)->second;
    if (!entry.range().overlaps(range)) continue;
    visit(entry);
    drop(entry);
  }
}

template <class Unwanted>
size_t MrCache::drop_if(Unwanted unwanted) {
  const size_t before = entries_.size();
  for (auto next = by_age_.begin(); next != by_age_.end();) {
    Entry& entry = *next;
    ++next;
    if (unwanted(entry)) drop(entry);
  }
  return before - entries_.size();
}

bool MrCache::drop_idle() {
  return drop_if([](const Entry& entry) { return entry.is_idle(); }) != 0;
}

void MrCache::sweep() {
  drop_if([](Entry& entry) {
    entry.idle_sweeps = entry.is_idle() ? entry.idle_sweeps + 1 : 0;
    return entry.idle_sweeps >= sweeps_to_live(entry.group().purpose);
  });
  if (!entries_.empty()) sweep_.arm(kTimeBetweenSweeps);
}

}  // namespace lazyverbs
