#pragma once

#include <array>
#include <atomic>
#include <mutex>
#include <optional>

#include "mr/address_range.hpp"
#include "mr/unmap_holds.hpp"
#include "util/async_thread.hpp"
#include "util/mapping.hpp"
#include "util/unshared_fd.hpp"

namespace lazyverbs {

// The kernel's word, through userfaultfd, on memory that has lost its pages.
//
// A thread that unmaps followed memory sleeps until the event has been read, perhaps holding
// malloc's lock or a worker's. So the monitor has a thread of its own, which needs neither.
class UffdMonitor : Immovable {
 public:
  struct Change {
    AddressRange range;
    // The mapping stays, and the kernel drops its pages only after telling us.
    bool is_ahead_of_drop;
    Clock::time_point when;
  };

  UffdMonitor() = default;
  ~UffdMonitor() { stop(); }

  // Fails where the kernel or its settings do not allow it. The error is not logged.
  [[nodiscard]] int start();
  void stop();

  // Asks for the events of whole private, anonymous areas.
  [[nodiscard]] bool follow(AddressRange areas) const;
  // False while a change has been made, and is still on its way to the monitor.
  bool is_up_to_date() const;
  // The change at `position`, which it advances. One that is too old to be known covers everything.
  std::optional<Change> next(uint64_t& position);

  // It changes before any thread goes on from a change.
  uint64_t generation() const { return generation_; }
  UnmapHolds& holds() { return holds_; }

 private:
  void run();
  void take_events();
  void stop_following() const;

  UnsharedFd events_;
  // The event only wakes the thread. The flag orders its closing of events_ after our last use.
  Fd stop_;
  std::atomic<bool> is_stopping_ = false;
  // A followed page that nothing changes.
  Mapping sentinel_;
  std::optional<pthread_t> thread_;

  // Nobody allocates or frees under it.
  alignas(kCacheLine) std::mutex mutex_;
  std::array<Change, 256> changes_{};
  uint64_t count_ = 0;
  // Every worker reads it, so it is apart from the mutexes.
  alignas(kCacheLine) std::atomic<uint64_t> generation_ = 0;
  alignas(kCacheLine) UnmapHolds holds_;
};

}  // namespace lazyverbs
