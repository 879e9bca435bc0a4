#include "util/biased_lock.hpp"

#include <linux/membarrier.h>

#include <cerrno>
#include <chrono>
#include <thread>

namespace lazyverbs {
namespace {

bool membarrier(int command) { return syscall(SYS_membarrier, command, 0, 0) == 0; }

// Old kernels and strict seccomp profiles refuse; the lock is then a mutex.
bool can_bias() {
  return membarrier(MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED) &&
         membarrier(MEMBARRIER_CMD_PRIVATE_EXPEDITED);
}

template <class Condition>
void wait_until(Condition done) {
  constexpr int kYieldsBeforeSleeping = 64;
  for (int tries = 0; !done(); ++tries) {
    if (tries < kYieldsBeforeSleeping) {
      std::this_thread::yield();
    } else {
      std::this_thread::sleep_for(std::chrono::microseconds(50));
    }
  }
}

}  // namespace

BiasedLock::BiasedLock(Callers callers) : biased_(callers == Callers::Serialised && can_bias()) {
  diverted_ = !biased_;
}

void BiasedLock::enter_diverted() noexcept {
  take_mutex();
  fast_guard_has_mutex_ = true;
}

void BiasedLock::leave_diverted() noexcept {
  fast_guard_has_mutex_ = false;
  mutex_.unlock();
}

void BiasedLock::seize() noexcept {
  ++waiting_guards_;
  mutex_.lock();
  --waiting_guards_;
  if (!biased_) return;
  diverted_.store(true);
  // After the barrier, a FastGuard has either published inside_ or will see diverted_.
  // Once registered, the call can fail only for want of kernel memory.
  wait_until([] { return membarrier(MEMBARRIER_CMD_PRIVATE_EXPEDITED) || errno != ENOMEM; });
  wait_until([this] { return !inside_.load(std::memory_order_acquire); });
}

void BiasedLock::release() noexcept {
  if (biased_) diverted_.store(false, std::memory_order_release);
  mutex_.unlock();
}

}  // namespace lazyverbs
