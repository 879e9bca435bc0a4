#pragma once

#include <atomic>
#include <condition_variable>
#include <mutex>

#include "mr/address_range.hpp"
#include "util/fd.hpp"
#include "util/list.hpp"

namespace lazyverbs {

// Keeps a thread in munmap or the like while peers can still reach the old pages. If it went on, it
// could ask a peer to write to the new ones, and that write would be lost.
//
// The thread sleeps until the monitor reads its event, and only the event says what has changed.
// So the monitor first looks at the arguments of the sleeping calls.
class UnmapHolds : Immovable {
 public:
  static constexpr std::chrono::seconds kLongestWait{3};

  // Raises `event` when a page of the range changes. The change then waits for the Hold's end.
  class Hold : public ListNode<> {
   public:
    Hold(UnmapHolds& holds, AddressRange range, const Fd& event);
    ~Hold();

    bool has_changed() const { return state_ != State::Unchanged; }
    // The wait ran out, as it must if that thread has a lock which the Hold's owner needs.
    bool has_timed_out() const { return state_ == State::TimedOut; }

   private:
    friend class UnmapHolds;
    enum class State : uint8_t { Unchanged, Awaited, Changed, TimedOut };

    UnmapHolds& holds_;
    const AddressRange pages_;
    const Fd& event_;
    std::atomic<State> state_ = State::Unchanged;
  };

  // For the monitor's thread, with an event to read. False if there are no holds. Otherwise, it
  // has waited only for the oldest event.
  bool wait_for_release();
  // For the event that it then read, in case the calls did not show it.
  void on_changed(AddressRange range) { mark(range, Hold::State::Changed); }

 private:
  void mark(AddressRange range, Hold::State state);

  // Nobody allocates or frees under it.
  std::mutex mutex_;
  std::condition_variable released_;
  List<Hold> holds_;
  size_t awaited_ = 0;
};

}  // namespace lazyverbs
