#pragma once

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <climits>
#include <cstdint>

namespace lazyverbs {

// A mutex whose usual case is inline. pthread's costs some eighty instructions for each use.
class FutexMutex {
 public:
  // False if it has been retired.
  bool lock() noexcept {
    if (try_lock()) [[likely]]
      return true;
    return wait();
  }
  bool try_lock() noexcept {
    uint32_t expected = kFree;
    return state_.compare_exchange_strong(expected, kHeld, std::memory_order_acquire);
  }

  void unlock() noexcept {
    if (state_.exchange(kFree, std::memory_order_release) == kContended) [[unlikely]]
      futex(FUTEX_WAKE_PRIVATE, 1);
  }

  // In place of unlock(). Nobody gets it again.
  void retire() noexcept {
    state_.store(kRetired, std::memory_order_release);
    futex(FUTEX_WAKE_PRIVATE, INT_MAX);
  }

 private:
  static constexpr uint32_t kFree = 0;
  static constexpr uint32_t kHeld = 1;
  static constexpr uint32_t kContended = 2;
  static constexpr uint32_t kRetired = 3;

  [[gnu::noinline]] bool wait() noexcept {
    for (;;) {
      uint32_t state = state_.load(std::memory_order_acquire);
      if (state == kRetired) return false;
      if (state != kContended &&
          !state_.compare_exchange_weak(state, kContended, std::memory_order_acquire))
        continue;
      if (state == kFree) return true;
      futex(FUTEX_WAIT_PRIVATE, kContended);
    }
  }
  [[gnu::noinline]] void futex(int operation, uint32_t value) noexcept {
    syscall(SYS_futex, &state_, operation, value, nullptr);
  }

  std::atomic<uint32_t> state_ = kFree;
};

}  // namespace lazyverbs
