#pragma once

#include <sys/types.h>

#include <atomic>
#include <chrono>
#include <cstdint>
#include <memory>

#include "util/cache_line.hpp"
#include "util/cancellation.hpp"
#include "util/futex_mutex.hpp"
#include "util/list.hpp"
#include "util/thread_id.hpp"

namespace lazyverbs {

// A mutex that a thread which has it to itself passes with no atomic instruction and no fence.
//
// Each object that takes data calls has a Gate to its lock, and the lock opens those to one thread.
// Any other must first revoke that bias: it closes the gates, and waits until the thread says so,
// or has the kernel run a memory barrier on it.
//
// No guard nests within another of the same lock.
class alignas(kCacheLine) BiasedLock : Immovable {
 public:
  // What the application promises of its data calls.
  enum class Callers : uint8_t {
    // No two at once, through any gates.
    Serialised,
    // No two at once through this gate.
    SerialisedPerGate,
    Concurrent,
    // The gate never opens.
    Unbiased,
  };
  // Gives Unbiased on a kernel that refuses membarrier. The first call may take milliseconds.
  static Callers prepare_for(Callers callers);

  // From now on the two are one lock, for good. The caller holds neither.
  static void merge(const std::shared_ptr<BiasedLock>& first,
                    const std::shared_ptr<BiasedLock>& second);

  class Gate : public ListNode<> {
   public:
    Gate(std::shared_ptr<BiasedLock> lock, Callers callers)
        : callers_(callers), root_(lock.get()), lock_(std::move(lock)) {}
    ~Gate();

    const std::shared_ptr<BiasedLock>& lock() const { return lock_; }

   private:
    friend class BiasedLock;

    // The first test keeps other threads from writing the flag.
    [[gnu::always_inline]] bool try_enter() noexcept {
      const ThreadId self = this_thread_id();
      if (!holds_id(open_to_, self)) [[unlikely]]
        return false;
      inside_.store(true, std::memory_order_relaxed);
      if (holds_id(open_to_, self)) [[likely]]
        return true;
      leave();
      return false;
    }
    [[gnu::always_inline]] void leave() noexcept {
      inside_.store(false, std::memory_order_release);
    }
    BiasedLock& root() const { return *root_.load(std::memory_order_acquire); }
    // As a rule, entering with the mutex is try_mutex() and count_call(). These two finish it,
    // after
    // the first or the second has failed.
    void wait_for_mutex() noexcept;
    void settle_bias() noexcept;
    void enter_with_mutex() noexcept;
    [[gnu::always_inline]] void leave_mutex() noexcept { root().mutex_.unlock(); }

    std::atomic<ThreadId> open_to_ = kNoThread;
    std::atomic<bool> inside_ = false;
    const Callers callers_;
    // It may have been stopped between the two tests, and so may yet write the flag.
    ThreadId straggler_ = kNoThread;
    // The lock, or one that it has been merged into. For whoever has entered with a mutex, that
    // one's.
    std::atomic<BiasedLock*> root_;
    const std::shared_ptr<BiasedLock> lock_;
  };

  // For data calls.
  class FastGuard : Immovable {
   public:
    [[gnu::always_inline]] explicit FastGuard(Gate& gate)
        : gate_(gate), has_mutex_(!gate.try_enter()) {
      if (has_mutex_) [[unlikely]]
        gate.enter_with_mutex();
    }
    [[gnu::always_inline]] ~FastGuard() {
      if (has_mutex_) [[unlikely]] {
        gate_.leave_mutex();
      } else {
        gate_.leave();
      }
    }

   private:
    Gate& gate_;
    const bool has_mutex_;
  };

  // Runs `Call` as under a FastGuard. The path under the mutex is a jump with the same arguments.
  // `GateOf` finds the gate from the first.
  template <auto GateOf, auto Call, class First, class... Rest>
  [[gnu::always_inline]] static ssize_t run_locked(First first, Rest... rest) noexcept {
    if (!GateOf(first).try_enter()) [[unlikely]]
      return run_under_mutex<GateOf, Call>(first, rest...);
    const ssize_t result = Call(first, rest...);
    GateOf(first).leave();
    return result;
  }

  // For control calls: safe from any thread at any time.
  class Guard : Immovable {
   public:
    explicit Guard(BiasedLock& lock) : locked_(lock.seize()) {}
    ~Guard() { locked_.mutex_.unlock(); }

   private:
    DeferCancellation defer_;
    BiasedLock& locked_;
  };

  // For the async thread, which must not wait. After a failure, data calls leave the lock free for
  // a moment, so that a try within kTimeToTryAgain succeeds unless a long call is still under way.
  class TryGuard : Immovable {
   public:
    explicit TryGuard(BiasedLock& lock) : locked_(lock.try_seize()) {}
    ~TryGuard() {
      if (locked_ != nullptr) locked_->mutex_.unlock();
    }

    explicit operator bool() const { return locked_ != nullptr; }

   private:
    BiasedLock* const locked_;
  };
  static constexpr std::chrono::microseconds kTimeToTryAgain{100};

 private:
  using Clock = std::chrono::steady_clock;

  // Revoking a bias may cost as much as this many calls under the mutex.
  static constexpr unsigned kCallsToEarnBias = 1024;

  // Three functions that jump to each other, so that the arguments stay in their registers.
  template <auto GateOf, auto Call, class First, class... Rest>
  [[gnu::noinline]] static ssize_t run_under_mutex(First first, Rest... rest) noexcept {
    Gate& gate = GateOf(first);
    BiasedLock& lock = gate.root();
    if (!lock.try_mutex()) [[unlikely]]
      return run_after<&Gate::wait_for_mutex, GateOf, Call>(first, rest...);
    if (!lock.count_call(gate)) [[unlikely]]
      return run_after<&Gate::settle_bias, GateOf, Call>(first, rest...);
    return run_and_unlock<GateOf, Call>(first, rest...);
  }

  template <auto Step, auto GateOf, auto Call, class First, class... Rest>
  [[gnu::noinline]] static ssize_t run_after(First first, Rest... rest) noexcept {
    (GateOf(first).*Step)();
    return run_and_unlock<GateOf, Call>(first, rest...);
  }

  template <auto GateOf, auto Call, class First, class... Rest>
  [[gnu::noinline]] static ssize_t run_and_unlock(First first, Rest... rest) noexcept {
    const ssize_t result = Call(first, rest...);
    GateOf(first).leave_mutex();
    return result;
  }

  static uint64_t next_serial() noexcept;
  BiasedLock& root() noexcept;
  // Each gives the lock whose mutex it has taken: this one, or the one it has been merged into.
  template <class BeforeLocking>
  BiasedLock& lock_root(BeforeLocking before_locking) noexcept;
  BiasedLock& seize() noexcept;
  BiasedLock* try_seize() noexcept;

  bool spin_for_mutex() noexcept;
  void acknowledge() noexcept;
  [[gnu::always_inline]] bool try_mutex() noexcept {
    return waiting_.load(std::memory_order_relaxed) == 0 && mutex_.try_lock();
  }
  void give_way() noexcept;
  // These need the mutex. `is_outside` is what the caller knows of the biased thread.
  bool try_to_revoke(bool is_outside) noexcept;
  void revoke(bool is_outside) noexcept;
  bool is_acknowledged() noexcept;
  void note_call(Gate& gate, ThreadId caller) noexcept;
  // False if the bias may have to be given or taken.
  [[gnu::always_inline]] bool count_call(Gate& gate) noexcept {
    if (calls_until_bias_ == 0) [[unlikely]]
      return false;
    --calls_until_bias_;
    const ThreadId caller = this_thread_id();
    if (gate.straggler_ == caller) [[unlikely]]
      gate.straggler_ = kNoThread;
    if (caller != caller_) [[unlikely]] {
      caller_ = caller;
      calls_until_bias_ = kCallsToEarnBias;
    }
    return true;
  }

  // Merging retires it.
  FutexMutex mutex_;
  // kGuard for each Guard that waits, and kTryGuard after one of those has failed.
  static constexpr unsigned kTryGuard = 1;
  static constexpr unsigned kGuard = 2;
  std::atomic<unsigned> waiting_ = 0;
  // The biased thread, while another waits for its word that it has seen the gates close.
  std::atomic<ThreadId> awaited_ = kNoThread;
  std::atomic<Clock::time_point> wanted_until_{};
  std::atomic<BiasedLock*> merged_into_ = nullptr;

  // The latest to make a data call. Any gates in the list are its.
  ThreadId caller_ = kNoThread;
  List<Gate> gates_;
  // Zero while a gate is in the list.
  unsigned calls_until_bias_ = 0;
  // The latest revocation needed a barrier.
  bool was_costly_ = false;
  // The gates are closed, but their thread may still be inside.
  bool is_revoking_ = false;

  const uint64_t serial_ = next_serial();
  // Owns merged_into_.
  std::shared_ptr<BiasedLock> successor_;
};

}  // namespace lazyverbs
