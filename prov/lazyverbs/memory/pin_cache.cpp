#include "memory/pin_cache.hpp"

#include "base/log.hpp"
#include "base/settings.hpp"

namespace lazyverbs {
namespace {

constexpr size_t kMaxEntries = 4096;
// An entry goes at the second sweep after its last use. That bounds how long a peer can still read
// a buffer that it was sent, and leaves nothing pinned at rest.
constexpr auto kTimeBetweenSweeps = std::chrono::seconds(1);

unsigned access_for(PinFor purpose, const Port& port) {
  switch (purpose) {
    case PinFor::Sending:
      return 0;
    case PinFor::Receiving:
      return read_target_access(port);
    case PinFor::RemoteReading:
      return IBV_ACCESS_REMOTE_READ;
  }
  return 0;
}

}  // namespace

PinCache::PinCache(const Executor& executor, MemoryWatch& watch)
    : watch_(watch),
      limit_(std::min(settings().mr_cache, lockable_memory() / 2)),
      sweep_(executor, [this] { sweep(); }) {}

Result<Pin> PinCache::pin(const PdRef& pd, Bytes bytes, PinFor purpose) {
  const AddressRange range = AddressRange::of(bytes);
  const bool may_cache = range.size() <= limit_ && forget_changed();
  if (Entry* entry = may_cache ? find(range, purpose) : nullptr) {
    ++counts_.hits;
    entry->used_since_sweep = true;
    entry->unlink();
    by_age_.push_back(*entry);
    return Pin(entry->registration);
  }

  ++counts_.misses;
  // Watched before it is pinned, so that no change falls between the two.
  const bool is_watched = may_cache && watch_.watch(range);
  auto created = register_memory(pd, bytes.data(), bytes.size(), access_for(purpose, pd.port()));
  if (!created) {
    FI_WARN_SPARSE(&provider(), FI_LOG_MR,
                   "%s cannot register %zu bytes (%s), so they are copied; for full speed raise "
                   "ulimit -l or lower FI_LAZYVERBS_RNDV_CHUNK\n",
                   pd.context().name(), bytes.size(), describe(created.error()));
    return created.failure();
  }
  auto registration = std::make_shared<const Registration>(created.take());
  if (is_watched) keep({purpose, range.begin, range.end}, registration);
  return Pin(std::move(registration));
}

bool PinCache::forget_changed() {
  return watch_.catch_up(position_, [this](AddressRange changed) {
    counts_.invalidations +=
        drop_if([&](const Entry& entry) { return entry.range().overlaps(changed); });
  });
}

PinCache::Entry* PinCache::find(AddressRange range, PinFor purpose) {
  const auto serves = [&](const Entry& entry) {
    // A peer gets a key to the bytes that it is sent, and to no others.
    return std::get<0>(entry.key) == purpose &&
           (purpose == PinFor::RemoteReading ? entry.range() == range
                                             : entry.range().contains(range));
  };
  const auto next = entries_.lower_bound({purpose, range.begin, range.end});
  if (next != entries_.end() && serves(next->second)) return &next->second;
  if (next == entries_.begin()) return nullptr;
  Entry& before = std::prev(next)->second;
  return serves(before) ? &before : nullptr;
}

void PinCache::keep(const Key& key, std::shared_ptr<const Registration> registration) {
  if (entries_.empty()) sweep_.arm(kTimeBetweenSweeps);
  Entry& entry = entries_[key];
  entry.key = key;
  entry.registration = std::move(registration);
  by_age_.push_back(entry);
  bytes_ += entry.range().size();
  while (bytes_ > limit_ || entries_.size() > kMaxEntries) drop(by_age_.front());
}

void PinCache::drop(Entry& entry) {
  bytes_ -= entry.range().size();
  entry.unlink();
  entries_.erase(Key(entry.key));
}

template <class Unwanted>
size_t PinCache::drop_if(Unwanted unwanted) {
  const size_t before = entries_.size();
  for (auto next = by_age_.begin(); next != by_age_.end();) {
    Entry& entry = *next;
    ++next;
    if (unwanted(entry)) drop(entry);
  }
  return before - entries_.size();
}

bool PinCache::drop_idle() {
  return drop_if([](const Entry& entry) { return entry.is_idle(); }) != 0;
}

void PinCache::sweep() {
  drop_if([](Entry& entry) {
    return !std::exchange(entry.used_since_sweep, !entry.is_idle()) && entry.is_idle();
  });
  if (!entries_.empty()) sweep_.arm(kTimeBetweenSweeps);
}

}  // namespace lazyverbs
