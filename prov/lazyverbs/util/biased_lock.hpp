#pragma once

#include <sched.h>
#include <sys/types.h>

#include <atomic>
#include <cstdint>

#include "util/cancellation.hpp"
#include "util/futex_mutex.hpp"
#include "util/immovable.hpp"

namespace lazyverbs {

// Mutual exclusion over everything in one domain, between the data path and all other callers.
//
// Where the application serialises its own data-path calls, the lock is biased: a FastGuard is two
// plain stores and a load, with no lock and no fence. The rare Guard pays for both sides, by making
// the kernel run a memory barrier on the process's other threads. Otherwise the lock is a mutex.
//
// Neither guard nests.
class BiasedLock : Immovable {
 public:
  enum class Callers : uint8_t { Serialised, Concurrent };

  explicit BiasedLock(Callers callers);

  // For data-path calls.
  class FastGuard : Immovable {
   public:
    explicit FastGuard(BiasedLock& lock) : lock_(lock) {
      lock.inside_.store(true, std::memory_order_relaxed);
      std::atomic_signal_fence(std::memory_order_seq_cst);
      if (lock.diverted_.load(std::memory_order_acquire)) [[unlikely]]
        lock.enter_diverted();
    }
    ~FastGuard() {
      if (lock_.fast_guard_has_mutex_) [[unlikely]] {
        lock_.leave_diverted();
      } else {
        lock_.inside_.store(false, std::memory_order_release);
      }
    }

   private:
    BiasedLock& lock_;
  };

  // Runs `Call` as under a FastGuard. The path under the mutex is a jump with the same arguments.
  // `LockOf` finds the lock from the first. A call that keeps that argument to its end has it found
  // again, with `KeepsFirst`, and so saves a register.
  template <auto LockOf, auto Call, bool KeepsFirst = false, class First, class... Rest>
  [[gnu::always_inline]] static ssize_t run_locked(First first, Rest... rest) noexcept {
    BiasedLock& lock = LockOf(first);
    lock.inside_.store(true, std::memory_order_relaxed);
    std::atomic_signal_fence(std::memory_order_seq_cst);
    if (lock.diverted_.load(std::memory_order_acquire)) [[unlikely]]
      return run_under_mutex<LockOf, Call>(first, rest...);
    const ssize_t result = Call(first, rest...);
    (KeepsFirst ? LockOf(first) : lock).inside_.store(false, std::memory_order_release);
    return result;
  }

  // For control calls and the async thread: safe from any thread at any time.
  class Guard : Immovable {
   public:
    explicit Guard(BiasedLock& lock) : lock_(lock) { lock.seize(); }
    ~Guard() { lock_.release(); }

   private:
    DeferCancellation defer_;
    BiasedLock& lock_;
  };

 private:
  template <auto LockOf, auto Call, class First, class... Rest>
  [[gnu::noinline]] static ssize_t run_under_mutex(First first, Rest... rest) noexcept {
    BiasedLock& lock = LockOf(first);
    lock.take_mutex();
    const ssize_t result = Call(first, rest...);
    lock.mutex_.unlock();
    return result;
  }
  void take_mutex() noexcept {
    inside_.store(false, std::memory_order_release);
    // A thread that polls in a loop would win the mutex every time.
    if (waiting_guards_.load(std::memory_order_relaxed) != 0) [[unlikely]]
      sched_yield();
    mutex_.lock();
  }
  void enter_diverted() noexcept;
  void leave_diverted() noexcept;
  void seize() noexcept;
  void release() noexcept;

  std::atomic<bool> inside_ = false;
  std::atomic<bool> diverted_;
  bool fast_guard_has_mutex_ = false;
  const bool biased_;
  std::atomic<int> waiting_guards_ = 0;
  FutexMutex mutex_;
};

}  // namespace lazyverbs
