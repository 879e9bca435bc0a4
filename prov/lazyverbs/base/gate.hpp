#pragma once

#include <sched.h>
#include <sys/types.h>

#include <atomic>
#include <cstdint>

#include "base/cancellation.hpp"
#include "base/immovable.hpp"
#include "base/lock.hpp"

namespace lazyverbs {

// Mutual exclusion over everything in one domain, between the data path and all other callers.
//
// Where the application serialises its own data-path calls, the gate is biased: a Pass is two plain
// stores and a load, with no lock and no fence. The rare Hold pays for both sides, by making the
// kernel run a memory barrier on the process's other threads. Otherwise the gate is a mutex.
//
// Neither guard nests.
class Gate : Immovable {
 public:
  enum class Callers : uint8_t { Serialised, Concurrent };

  explicit Gate(Callers callers);

  // For data-path calls.
  class Pass : Immovable {
   public:
    explicit Pass(Gate& gate) : gate_(gate) {
      gate.inside_.store(true, std::memory_order_relaxed);
      std::atomic_signal_fence(std::memory_order_seq_cst);
      if (gate.diverted_.load(std::memory_order_acquire)) [[unlikely]] {
        gate.enter_diverted();
      }
    }
    ~Pass() {
      if (gate_.pass_holds_mutex_) [[unlikely]] {
        gate_.leave_diverted();
      } else {
        gate_.inside_.store(false, std::memory_order_release);
      }
    }

   private:
    Gate& gate_;
  };

  // Runs `Call` as under a Pass. On the biased path it keeps no state but the gate's address, and
  // the other path is a jump with the same arguments. `GateOf` finds the gate from the first.
  template <auto GateOf, auto Call, class First, class... Rest>
  [[gnu::always_inline]] static ssize_t through(First first, Rest... rest) noexcept {
    Gate& gate = GateOf(first);
    gate.inside_.store(true, std::memory_order_relaxed);
    std::atomic_signal_fence(std::memory_order_seq_cst);
    if (gate.diverted_.load(std::memory_order_acquire)) [[unlikely]] {
      return through_mutex<GateOf, Call>(first, rest...);
    }
    const ssize_t result = Call(first, rest...);
    gate.inside_.store(false, std::memory_order_release);
    return result;
  }

  // For control calls and the service thread: safe from any thread at any time.
  class Hold : Immovable {
   public:
    explicit Hold(Gate& gate) : gate_(gate) { gate.seize(); }
    ~Hold() { gate_.release(); }

   private:
    DeferCancellation defer_;
    Gate& gate_;
  };

 private:
  template <auto GateOf, auto Call, class First, class... Rest>
  [[gnu::noinline]] static ssize_t through_mutex(First first, Rest... rest) noexcept {
    Gate& gate = GateOf(first);
    gate.take_mutex();
    const ssize_t result = Call(first, rest...);
    gate.mutex_.unlock();
    return result;
  }
  void take_mutex() noexcept {
    inside_.store(false, std::memory_order_release);
    // A thread that polls in a loop would win the mutex every time.
    if (waiting_holds_.load(std::memory_order_relaxed) != 0) [[unlikely]] {
      sched_yield();
    }
    mutex_.lock();
  }
  void enter_diverted() noexcept;
  void leave_diverted() noexcept;
  void seize() noexcept;
  void release() noexcept;

  std::atomic<bool> inside_ = false;
  std::atomic<bool> diverted_;
  bool pass_holds_mutex_ = false;
  const bool biased_;
  std::atomic<int> waiting_holds_ = 0;
  Lock mutex_;
};

}  // namespace lazyverbs
