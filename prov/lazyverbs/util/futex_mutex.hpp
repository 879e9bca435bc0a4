#pragma once

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <cstdint>

namespace lazyverbs {

// A mutex whose usual case is inline. pthread's costs some eighty instructions for each use.
class FutexMutex {
 public:
  void lock() noexcept {
    uint32_t expected = kFree;
    if (!state_.compare_exchange_strong(expected, kHeld, std::memory_order_acquire)) [[unlikely]]
      wait();
  }
  bool try_lock() noexcept {
    uint32_t expected = kFree;
    return state_.compare_exchange_strong(expected, kHeld, std::memory_order_acquire);
  }

  void unlock() noexcept {
    if (state_.exchange(kFree, std::memory_order_release) == kContended) [[unlikely]]
      futex(FUTEX_WAKE_PRIVATE, 1);
  }

 private:
  static constexpr uint32_t kFree = 0;
  static constexpr uint32_t kHeld = 1;
  static constexpr uint32_t kContended = 2;

  [[gnu::noinline]] void wait() noexcept {
    while (state_.exchange(kContended, std::memory_order_acquire) != kFree) {
      futex(FUTEX_WAIT_PRIVATE, kContended);
    }
  }
  [[gnu::noinline]] void futex(int operation, uint32_t value) noexcept {
    syscall(SYS_futex, &state_, operation, value, nullptr);
  }

  std::atomic<uint32_t> state_ = kFree;
};

}  // namespace lazyverbs
