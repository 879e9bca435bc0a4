#pragma once

#include "transport/rc/slice_plan.hpp"
#include "util/async_thread.hpp"
#include "util/ring.hpp"

namespace lazyverbs::rc {

struct StripedTransfer;

struct Slice {
  StripedTransfer* transfer = nullptr;
  size_t offset = 0;
  size_t size = 0;
};

// The slices that one lane has been given, in order, and how fast it has lately been.
class SliceQueue {
 public:
  bool empty() const { return slices_.empty(); }
  bool full() const { return slices_.full(); }
  const Slice& front() { return slices_.front(); }

  void push(const Slice& slice, Clock::time_point now) {
    if (empty()) busy_since_ = now;
    slices_.push_back(slice);
    posted_ += slice.size;
    passed_over_ = 0;
  }

  // Without measuring it.
  Slice pop() {
    posted_ -= front().size;
    return slices_.pop_front();
  }

  // Bytes and time are averaged apart, since completions that are polled together take no time.
  Slice complete(Clock::time_point now) {
    constexpr double kKept = 0.75;
    bytes_ = bytes_ * kKept + static_cast<double>(front().size);
    seconds_ = seconds_ * kKept + seconds_until(now);
    busy_since_ = now;
    return pop();
  }

  LaneLoad load(Clock::time_point now) const {
    const double rate = seconds_ > 0 ? bytes_ / seconds_ : 0;
    // Only a completion says that the last half is done.
    const auto posted = static_cast<double>(posted_);
    return {rate, posted_, std::max(posted - rate * seconds_until(now), posted / 2)};
  }

  // A lane that has long been found too slow to use is measured again.
  void note_others(size_t bytes) {
    constexpr size_t kMostPassedOver = size_t{64} << 20;
    if (!empty()) return;
    passed_over_ += bytes;
    if (passed_over_ > kMostPassedOver) forget_rate();
  }
  void forget_rate() { bytes_ = seconds_ = 0; }

 private:
  double seconds_until(Clock::time_point now) const {
    return std::chrono::duration<double>(now - busy_since_).count();
  }

  Ring<Slice, 16> slices_;
  size_t posted_ = 0;
  size_t passed_over_ = 0;
  Clock::time_point busy_since_;
  double bytes_ = 0;
  double seconds_ = 0;
};

}  // namespace lazyverbs::rc
