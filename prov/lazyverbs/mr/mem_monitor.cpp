#include "mr/mem_monitor.hpp"

#include <infiniband/verbs.h>

#include "mr/memory_map.hpp"
#include "util/log.hpp"

namespace lazyverbs {
namespace {

constexpr size_t kMaxRemembered = 256;
// The kernel does not say when madvise has finished, and pages pinned before that would be dropped
// unannounced.
constexpr auto kTimeToDropPages = std::chrono::seconds(1);
// Looking up an area costs as much as registering a megabyte.
constexpr auto kTimeBeforeLookingAgain = std::chrono::seconds(1);

// The areas as one range, if they are all anonymous and leave no gap in `range`.
std::optional<AddressRange> join_anonymous(const std::vector<MappedArea>& areas,
                                           AddressRange range) {
  if (areas.empty()) return std::nullopt;
  AddressRange whole{areas.front().range.begin, areas.front().range.begin};
  for (const MappedArea& area : areas) {
    if (!area.is_anonymous || area.range.begin != whole.end) return std::nullopt;
    whole.end = area.range.end;
  }
  return whole.contains(range) ? std::optional(whole) : std::nullopt;
}

}  // namespace

bool MemMonitor::start() {
  if (state_ == State::Off) return false;
  const std::lock_guard guard(mutex_);
  if (state_ == State::Unused) {
    const DeferCancellation defer;
    // Unless the kernel copies pinned pages for a child, a fork moves the parent off them.
    const int error = ibv_is_fork_initialized() == IBV_FORK_UNNEEDED ? uffd_.start() : -FI_ENOSYS;
    state_ = error == 0 ? State::Running : State::Off;
    if (error != 0) {
      LV_INFO(MR,
              "registrations are not cached: %s; that needs Linux 5.15, and userfaultfd with write "
              "protection. Pass descriptors from fi_mr_desc instead",
              describe(error));
    }
  }
  return state_ == State::Running;
}

uint64_t MemMonitor::harmful_forks() {
  static constinit std::atomic<uint64_t> count = 0;
  [[maybe_unused]] static const bool kCounts =
      ibv_is_fork_initialized() == IBV_FORK_DISABLED &&
      pthread_atfork(nullptr, [] { ++count; }, nullptr) == 0;
  return count;
}

void MemMonitor::stop() {
  const std::lock_guard guard(mutex_);
  state_ = State::Off;
  uffd_.stop();
}

void MemMonitor::apply(const UffdMonitor::Change& change) {
  if (change.is_ahead_of_drop) pause({change.range, change.when + kTimeToDropPages});
  // Pages that are only dropped stay followed, but a lost change may have been anything.
  if (change.is_ahead_of_drop && change.range != AddressRange::everything()) return;
  std::erase_if(followed_, [&](AddressRange areas) { return areas.overlaps(change.range); });
}

void MemMonitor::pause(Pause pause) {
  if (paused_.size() < kMaxRemembered) return paused_.push_back(pause);
  Pause& last = paused_.back();
  last = {
      {std::min(last.range.begin, pause.range.begin), std::max(last.range.end, pause.range.end)},
      std::max(last.until, pause.until)};
}

// In this order, each change either meets the hold or is known to watch().
std::unique_ptr<UnmapHolds::Hold> MemMonitor::hold(AddressRange range, const Fd& event) {
  auto hold = std::make_unique<UnmapHolds::Hold>(uffd_.holds(), range, event);
  if (!is_running() || !uffd_.is_up_to_date() || !watch(range)) hold.reset();
  return hold;
}

bool MemMonitor::watch(AddressRange range) {
  if (!is_running()) return false;
  const std::lock_guard guard(mutex_);
  // From here on, taking note of a change cannot fail.
  paused_.reserve(kMaxRemembered);
  while (const auto change = uffd_.next(position_)) apply(*change);
  const Clock::time_point now = Clock::now();
  std::erase_if(paused_, [&](const Pause& each) { return each.until < now; });
  if (std::ranges::any_of(paused_, [&](const Pause& each) { return each.range.overlaps(range); })) {
    return false;
  }
  return std::ranges::any_of(followed_,
                             [&](AddressRange areas) { return areas.contains(range); }) ||
         follow(range);
}

// Whole areas, because following part of one would split it, and mremap then fails.
bool MemMonitor::follow(AddressRange range) {
  const std::vector<MappedArea> areas = areas_over(range);
  std::optional<AddressRange> whole = join_anonymous(areas, range);
  // Other threads may have mapped things meanwhile. What is one area with the buffer is followed.
  whole = whole && uffd_.follow(*whole) ? join_anonymous(areas_over(range), range) : std::nullopt;
  if (!whole) {
    pause(
        {areas.size() == 1 ? areas.front().range : range, Clock::now() + kTimeBeforeLookingAgain});
    return false;
  }
  if (followed_.size() == kMaxRemembered) followed_.pop_front();
  followed_.push_back(*whole);
  return true;
}

}  // namespace lazyverbs
