#pragma once

#include <atomic>
#include <deque>
#include <memory>
#include <vector>

#include "mr/uffd_monitor.hpp"

namespace lazyverbs {

// Decides which memory a registration may be kept for, and tells when it is stale. There is one for
// the process, safe from any thread. It starts at its first use.
class MemMonitor : Immovable {
 public:
  // Calls `forget` for each range that has changed since `position`. False if more may have changed
  // than is known yet; nothing kept may then be used, and nothing new kept.
  template <class Forget>
  bool drain(uint64_t& position, Forget forget) {
    if (!is_running() || !uffd_.is_up_to_date()) return false;
    while (const auto change = uffd_.next(position)) forget(change->range);
    return true;
  }

  // True if drain() will tell of every change to `range` from now on.
  bool watch(AddressRange range);
  // Null unless it can be watched, and no change is under way.
  std::unique_ptr<UnmapHolds::Hold> hold(AddressRange range, const Fd& event);
  // While it stays the same, no thread has got past a change that drain() has not told of.
  uint64_t generation() const { return uffd_.generation(); }
  // Whether nothing has changed since a drain() that came after reading this generation.
  bool is_unchanged_since(uint64_t then) {
    return is_running() && uffd_.is_up_to_date() && generation() == then;
  }
  bool is_running() { return state_ == State::Running || start(); }
  // Counts the forks that may have moved the process off its pinned pages.
  static uint64_t harmful_forks();

  // For unloading.
  void stop();

 private:
  enum class State : uint8_t { Unused, Running, Off };
  // Left alone until then.
  struct Pause {
    AddressRange range;
    Clock::time_point until;
  };

  bool start();
  void apply(const UffdMonitor::Change& change);
  void pause(Pause pause);
  bool follow(AddressRange range);

  std::atomic<State> state_ = State::Unused;
  UffdMonitor uffd_;
  alignas(kCacheLine) std::mutex mutex_;
  uint64_t position_ = 0;
  // Only to save looking them up again.
  std::deque<AddressRange> followed_;
  std::vector<Pause> paused_;
};

}  // namespace lazyverbs
