#pragma once

#include <pthread.h>

#include <atomic>
#include <cstdint>

namespace lazyverbs {

// Differs between the living threads of a process.
using ThreadId = uintptr_t;
inline constexpr ThreadId kNoThread = 0;

[[gnu::always_inline]] inline ThreadId this_thread_id() noexcept {
#if defined(__x86_64__) || defined(__aarch64__)
  return reinterpret_cast<ThreadId>(__builtin_thread_pointer());
#else
  return pthread_self();
#endif
}

// The compiler moves no access to memory across this.
[[gnu::always_inline]] inline bool holds_id(const std::atomic<ThreadId>& word,
                                            ThreadId id) noexcept {
#if defined(__x86_64__) && !defined(__SANITIZE_THREAD__)
  // GCC would load an atomic into a register first, which an empty poll cannot afford.
  bool is_equal = false;
  asm volatile("cmpq %1, %2" : "=@ccz"(is_equal) : "r"(id), "m"(word) : "memory");
  return is_equal;
#else
  std::atomic_signal_fence(std::memory_order_seq_cst);
  return word.load(std::memory_order_acquire) == id;
#endif
}

}  // namespace lazyverbs
