// How much of a striped transfer a lane takes next. It needs no device.
#pragma once

#include <algorithm>
#include <cstddef>
#include <span>

namespace lazyverbs::rc {

// A small slice is mostly overhead, and the ordered lane's packets wait behind two large ones.
inline constexpr size_t kSmallestSlice = size_t{16} << 10;
inline constexpr size_t kLargestSlice = size_t{256} << 10;

struct LaneLoad {
  // Bytes a second, or zero until it has been measured.
  double rate = 0;
  // What it has been given, and of that, what it has probably still to move.
  size_t posted = 0;
  double left = 0;
};

// Zero if it should take nothing now. `backlog` is what no lane has been given.
//
// Slices take about as long on every lane, and shrink towards the end so that all lanes finish
// together. A lane that would finish after the others could have done its part gets none.
inline size_t next_slice(std::span<const LaneLoad> lanes, size_t index, size_t backlog) {
  const LaneLoad& lane = lanes[index];
  if (lanes.size() == 1) return lane.posted < 2 * kLargestSlice ? kLargestSlice : 0;
  if (lane.rate == 0) return lane.posted == 0 ? kSmallestSlice : 0;

  const auto least = static_cast<double>(std::min(kSmallestSlice, backlog));
  double rates = 0;
  double fastest = 0;
  auto work = static_cast<double>(backlog);
  bool is_soonest = true;
  for (const LaneLoad& each : lanes) {
    // One that is about to be measured may be as fast. One that is being measured may be stuck.
    const double rate = each.rate != 0 || each.posted != 0 ? each.rate : lane.rate;
    if (rate == 0) continue;
    rates += rate;
    fastest = std::max(fastest, rate);
    work += each.left;
    is_soonest = is_soonest && (lane.left + least) / lane.rate <= (each.left + least) / rate;
  }
  const double most = std::max<double>(kLargestSlice * lane.rate / fastest, kSmallestSlice);
  if (lane.left > most) return 0;
  const double share = work * lane.rate / rates - lane.left;
  if (share < least) return is_soonest ? kSmallestSlice : 0;
  // Whole pages, so that no two adapters write the same cache line.
  return static_cast<size_t>(std::clamp<double>(share / 2, kSmallestSlice, most)) & ~size_t{4095};
}

}  // namespace lazyverbs::rc
