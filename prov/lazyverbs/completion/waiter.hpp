#pragma once

#include <optional>

#include "base/descriptor.hpp"
#include "base/gate.hpp"
#include "base/reactor.hpp"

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
// readable when software has news or a watched descriptor does. block() takes the gate, and the
// calls that arm or wake it need the gate held.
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
    if (armed_) [[unlikely]] {
      wake();
    }
  }
  void wake();
  // A watched descriptor may miss its next event: wakes the sleepers, and cuts the next sleep
  // short.
  void keep_awake();

  // Blocks until `poll` gives a result, or the deadline passes. `poll` runs under the gate, and
  // must leave every watched descriptor ready to report the next event.
  template <class Guard, class Poll>
  auto block(Gate& gate, const Deadline& deadline, Poll poll) -> decltype(poll()) {
    for (std::optional<uint64_t> slept_since;;) {
      const int timeout = deadline.milliseconds_left();
      {
        const Guard guard(gate);
        if (slept_since) end_sleep(*slept_since);
        if (auto result = poll(); result || timeout == 0) return result;
        slept_since = begin_sleep();
      }
      sleep(timeout);
    }
  }

 private:
  uint64_t begin_sleep();
  void end_sleep(uint64_t since);
  void sleep(int milliseconds) const;

  Descriptor epoll_;
  Descriptor event_;
  bool armed_ = false;
  bool raised_ = false;
  bool stays_raised_ = false;
  // The event stays raised until every thread that slept through a wake() has seen it.
  uint64_t wakes_ = 0;
  unsigned sleepers_ = 0;
  unsigned sleepers_to_wake_ = 0;
};

}  // namespace lazyverbs
