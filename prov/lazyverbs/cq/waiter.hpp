#pragma once

#include <optional>

#include "util/async_thread.hpp"
#include "util/biased_lock.hpp"
#include "util/fd.hpp"

namespace lazyverbs {

// When a blocking call gives up. libfabric's negative timeouts mean never.
class Deadline {
 public:
  explicit Deadline(int milliseconds);
  // As poll() takes it: -1 for never, and 0 once it has passed.
  int milliseconds_left() const;

 private:
  std::optional<Clock::time_point> when_;
};

// The wait object of a queue or a counter: one descriptor that exists from the start, and turns
// readable when software has an event or a watched descriptor does. block() takes the lock, and the
// calls that arm or wake it need the lock held.
class Waiter : Immovable {
 public:
  [[nodiscard]] int open();
  bool is_open() const { return static_cast<bool>(epoll_); }
  int descriptor() const { return epoll_.get(); }

  [[nodiscard]] int watch(int fd);
  void unwatch(int fd);

  // Call it after finding nothing: the next notify() then makes the descriptor readable.
  void arm();
  void notify() {
    if (armed_) [[unlikely]]
      wake();
  }
  void wake();
  // A watched descriptor may miss its next event: wakes the sleepers, and cuts the next sleep
  // short.
  void keep_awake();

  enum class OnSignal : uint8_t { Return, SleepOn };
  // Blocks until `poll` gives a result, or the deadline passes. `poll` runs under the lock, and
  // must leave every watched descriptor ready to report the next event. The sleep is a cancellation
  // point, so no caller may be noexcept.
  template <class Poll>
  auto block(BiasedLock::Gate& gate, const Deadline& deadline, OnSignal on_signal, Poll poll)
      -> decltype(poll()) {
    const DeferCancellation defer;
    Sleeper sleeper(*this, *gate.lock());
    for (bool was_signalled = false;;) {
      const int timeout =
          was_signalled && on_signal == OnSignal::Return ? 0 : deadline.milliseconds_left();
      {
        const BiasedLock::FastGuard guard(gate);
        sleeper.end();
        if (auto result = poll(); result || timeout == 0) return result;
        sleeper.begin();
      }
      was_signalled = !defer.except_in([&] { return sleep(timeout); });
    }
  }

 private:
  // Counts a thread among those that sleep, until it wakes or is cancelled.
  class Sleeper : Immovable {
   public:
    Sleeper(Waiter& waiter, BiasedLock& lock) : waiter_(waiter), lock_(lock) {}
    ~Sleeper();
    // Both need the lock.
    void begin();
    void end();

   private:
    Waiter& waiter_;
    BiasedLock& lock_;
    std::optional<uint64_t> since_;
  };

  // False if a signal ended it.
  bool sleep(int milliseconds) const;

  Fd epoll_;
  Fd event_;
  bool armed_ = false;
  bool raised_ = false;
  bool stays_raised_ = false;
  // The event stays raised until every thread that slept through a wake() has seen it.
  uint64_t wakes_ = 0;
  unsigned sleepers_ = 0;
  unsigned sleepers_to_wake_ = 0;
};

}  // namespace lazyverbs
