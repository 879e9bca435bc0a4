// pthread_cancel takes effect only where a blocking call sleeps. Anywhere else it would leave
// objects half changed, so whatever reaches one of libc's cancellation points defers it.
#pragma once

#include <pthread.h>

#include "util/immovable.hpp"

namespace lazyverbs {

class DeferCancellation : Immovable {
 public:
  DeferCancellation() noexcept { pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &before_); }
  ~DeferCancellation() { pthread_setcancelstate(before_, nullptr); }

  // Runs `sleep` as the application has it. If the thread is cancelled, that unwinds the stack.
  template <class Sleep>
  auto except_in(Sleep sleep) const {
    pthread_setcancelstate(before_, nullptr);
    const auto result = sleep();
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, nullptr);
    return result;
  }

 private:
  int before_ = PTHREAD_CANCEL_ENABLE;
};

}  // namespace lazyverbs
