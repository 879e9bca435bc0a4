#include "util/biased_lock.hpp"

#include <linux/membarrier.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <thread>

namespace lazyverbs {
namespace {

using namespace std::chrono_literals;

// A thread that polls answers sooner, and the barrier would interrupt all the others too.
constexpr auto kWaitForAcknowledgement = 2us;
constexpr auto kWaitForShortCall = 10us;
constexpr auto kFirstPause = 250ns;
constexpr auto kLastPause = 32us;
constexpr auto kLongestTimeWanted = 10 * BiasedLock::kTimeToTryAgain;

bool membarrier(int command) { return syscall(SYS_membarrier, command, 0, 0) == 0; }

void relax_processor() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

template <class Condition>
void wait_until(Condition done) {
  constexpr int kYieldsBeforeSleeping = 64;
  for (int tries = 0; !done(); ++tries) {
    if (tries < kYieldsBeforeSleeping) {
      std::this_thread::yield();
    } else {
      const DeferCancellation defer;
      std::this_thread::sleep_for(50us);
    }
  }
}

}  // namespace

// Old kernels and strict seccomp profiles refuse.
BiasedLock::Callers BiasedLock::prepare_for(Callers callers) {
  const bool can_bias = membarrier(MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED) &&
                        membarrier(MEMBARRIER_CMD_PRIVATE_EXPEDITED);
  return can_bias ? callers : Callers::Unbiased;
}

uint64_t BiasedLock::next_serial() noexcept {
  static constinit std::atomic<uint64_t> count = 0;
  return ++count;
}

// The younger always gives way, so there are no circles, and an endpoint's way to the lock of its
// completion queue is one step.
void BiasedLock::merge(const std::shared_ptr<BiasedLock>& first,
                       const std::shared_ptr<BiasedLock>& second) {
  const std::shared_ptr<BiasedLock>* older = &first;
  const std::shared_ptr<BiasedLock>* younger = &second;
  for (;;) {
    while ((*older)->merged_into_ != nullptr) older = &(*older)->successor_;
    while ((*younger)->merged_into_ != nullptr) younger = &(*younger)->successor_;
    if (*older == *younger) return;
    if ((*older)->serial_ > (*younger)->serial_) std::swap(older, younger);
    BiasedLock& locked = (*younger)->seize();
    if (&locked == younger->get()) {
      locked.successor_ = *older;
      locked.merged_into_ = older->get();
      return locked.mutex_.retire();
    }
    locked.mutex_.unlock();
  }
}

BiasedLock& BiasedLock::root() noexcept {
  BiasedLock* lock = this;
  while (BiasedLock* next = lock->merged_into_.load(std::memory_order_acquire)) lock = next;
  return *lock;
}

template <class BeforeLocking>
BiasedLock& BiasedLock::lock_root(BeforeLocking before_locking) noexcept {
  for (;;) {
    BiasedLock& lock = root();
    lock.acknowledge();
    before_locking(lock);
    if (lock.mutex_.lock()) [[likely]]
      return lock;
  }
}

// The caller takes the mutex next, so it is inside no gate, and will see them all closed.
inline void BiasedLock::acknowledge() noexcept {
  ThreadId self = this_thread_id();
  if (awaited_.load(std::memory_order_relaxed) == self) [[unlikely]]
    awaited_.compare_exchange_strong(self, kNoThread);
}

// A thread that polls in a loop would win the mutex every time.
inline void BiasedLock::give_way() noexcept {
  if (waiting_.load(std::memory_order_relaxed) >= kGuard) [[unlikely]]
    sched_yield();
  while ((waiting_.load(std::memory_order_relaxed) & kTryGuard) != 0) {
    if (Clock::now() >= wanted_until_.load(std::memory_order_relaxed)) {
      waiting_ &= ~kTryGuard;
    } else {
      sched_yield();
    }
  }
}

BiasedLock::Gate::~Gate() { const Guard closes_it(*lock_); }

void BiasedLock::Gate::enter_with_mutex() noexcept {
  BiasedLock& lock = root();
  if (!lock.try_mutex()) return wait_for_mutex();
  if (!lock.count_call(*this)) settle_bias();
}

void BiasedLock::Gate::settle_bias() noexcept { root().note_call(*this, this_thread_id()); }

// A call is far shorter than a sleep. The pauses grow, and leave the lock's cache line alone, so
// that the holder makes many calls in a row with the worker in its own cache.
bool BiasedLock::spin_for_mutex() noexcept {
  acknowledge();
  for (Clock::duration pause = kFirstPause; pause <= kLastPause; pause *= 2) {
    if (waiting_.load(std::memory_order_relaxed) != 0 || merged_into_ != nullptr) return false;
    for (const Clock::time_point end = Clock::now() + pause; Clock::now() < end;) relax_processor();
    if (try_mutex()) return true;
  }
  return false;
}

void BiasedLock::Gate::wait_for_mutex() noexcept {
  // Serialised callers can meet only the async thread, whose turns are long.
  if (callers_ != Callers::Serialised && root().spin_for_mutex()) return settle_bias();
  BiasedLock& lock = lock_->lock_root([](BiasedLock& each) { each.give_way(); });
  if (root_.load(std::memory_order_relaxed) != &lock) root_.store(&lock, std::memory_order_release);
  settle_bias();
}

inline void BiasedLock::note_call(Gate& gate, ThreadId caller) noexcept {
  const bool is_serialised = gate.callers_ == Callers::Serialised;
  const bool is_concurrent = gate.callers_ == Callers::Concurrent;
  if (!gates_.empty() && (is_revoking_ || caller != caller_)) revoke(is_serialised);
  const bool has_changed_hands = caller != caller_ && caller_ != kNoThread;
  const bool must_earn =
      is_concurrent ? caller != caller_ || was_costly_ : has_changed_hands && !is_serialised;
  if (must_earn && gates_.empty()) calls_until_bias_ = kCallsToEarnBias;
  was_costly_ = false;
  if (count_call(gate)) return;
  caller_ = caller;
  if (gate.straggler_ == caller) gate.straggler_ = kNoThread;
  // Where the application serialises the gate's calls, a straggler has ended its own by now.
  if (gate.callers_ == Callers::Unbiased || (is_concurrent && gate.straggler_ != kNoThread)) {
    if (gates_.empty()) calls_until_bias_ = kCallsToEarnBias;
    return;
  }
  if (gate.attached()) return;
  gates_.push_back(gate);
  gate.open_to_.store(caller, std::memory_order_relaxed);
}

BiasedLock& BiasedLock::seize() noexcept {
  BiasedLock& asked = root();
  asked.waiting_ += kGuard;
  BiasedLock& lock = lock_root([](BiasedLock& /*root*/) {});
  asked.waiting_ -= kGuard;
  lock.revoke(false);
  return lock;
}

BiasedLock* BiasedLock::try_seize() noexcept {
  for (Clock::time_point start{};;) {
    BiasedLock& lock = root();
    if (lock.mutex_.try_lock()) {
      if (lock.try_to_revoke(false)) {
        lock.waiting_ &= ~kTryGuard;
        return &lock;
      }
      lock.mutex_.unlock();
    }
    const Clock::time_point now = Clock::now();
    lock.wanted_until_.store(now + kLongestTimeWanted, std::memory_order_relaxed);
    lock.waiting_ |= kTryGuard;
    if (start == Clock::time_point()) start = now;
    if (now - start > kWaitForShortCall) return nullptr;
  }
}

void BiasedLock::revoke(bool is_outside) noexcept {
  wait_until([&] { return try_to_revoke(is_outside); });
}

bool BiasedLock::try_to_revoke(bool is_outside) noexcept {
  if (gates_.empty()) return true;
  is_outside = is_outside || caller_ == this_thread_id();
  if (!std::exchange(is_revoking_, true)) {
    if (!is_outside) awaited_ = caller_;
    for (Gate& gate : gates_) gate.open_to_.store(kNoThread, std::memory_order_release);
    is_outside = is_outside || is_acknowledged();
    if (!is_outside) {
      // After the barrier, the thread has either published its flag or will see its gate closed.
      // Once registered, the call can fail only for want of kernel memory.
      wait_until([] { return membarrier(MEMBARRIER_CMD_PRIVATE_EXPEDITED) || errno != ENOMEM; });
      was_costly_ = true;
    }
  }
  for (const Gate& gate : gates_) {
    if (!is_outside && gate.inside_.load(std::memory_order_acquire)) return false;
  }
  while (!gates_.empty()) gates_.pop_front().straggler_ = is_outside ? kNoThread : caller_;
  is_revoking_ = false;
  return true;
}

bool BiasedLock::is_acknowledged() noexcept {
  const Clock::time_point limit = Clock::now() + kWaitForAcknowledgement;
  while (awaited_.load(std::memory_order_relaxed) != kNoThread && Clock::now() < limit) continue;
  return awaited_.exchange(kNoThread) == kNoThread;
}

}  // namespace lazyverbs
