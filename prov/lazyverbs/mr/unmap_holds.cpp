#include "mr/unmap_holds.hpp"

#include "mr/unmap_calls.hpp"
#include "util/mapping.hpp"

namespace lazyverbs {

UnmapHolds::Hold::Hold(UnmapHolds& holds, AddressRange range, const Fd& event)
    : holds_(holds), pages_{range.begin & ~(page_size() - 1), range.end}, event_(event) {
  const std::lock_guard guard(holds_.mutex_);
  holds_.holds_.push_back(*this);
}

UnmapHolds::Hold::~Hold() {
  const std::lock_guard guard(holds_.mutex_);
  unlink();
  if (state_ == State::Awaited && --holds_.awaited_ == 0) holds_.released_.notify_one();
}

void UnmapHolds::mark(AddressRange range, Hold::State state) {
  const std::lock_guard guard(mutex_);
  for (Hold& hold : holds_) {
    if (hold.has_changed() || !hold.pages_.overlaps(range)) continue;
    hold.state_ = state;
    if (state == Hold::State::Awaited) ++awaited_;
    raise_event(hold.event_);
  }
}

bool UnmapHolds::wait_for_release() {
  if (const std::lock_guard guard(mutex_); holds_.empty()) return false;
  const auto await = [this](AddressRange range) { mark(range, Hold::State::Awaited); };
  if (!for_each_unmap_call(std::cref(await))) await(AddressRange::everything());
  std::unique_lock lock(mutex_);
  if (released_.wait_for(lock, kLongestWait, [this] { return awaited_ == 0; })) return true;
  for (Hold& hold : holds_) {
    if (hold.state_ == Hold::State::Awaited) hold.state_ = Hold::State::TimedOut;
  }
  awaited_ = 0;
  return true;
}

}  // namespace lazyverbs
