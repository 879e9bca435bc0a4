#pragma once

#include <pthread.h>

#include <csignal>

#include "util/limits.hpp"
#include "util/log.hpp"
#include "util/result.hpp"

namespace lazyverbs {

// Starts a thread of the provider's. It takes no signals, which must reach the application's own.
// A failure is logged.
inline Result<pthread_t> spawn_thread(const char* name, void* (*body)(void*), void* argument) {
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  pthread_t thread{};
  const int error = pthread_create(&thread, nullptr, body, argument);
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  if (error != 0) {
    LV_WARN(FABRIC, "cannot start the thread %s: %s; %s", name, describe(error),
            remedy_for_thread().c_str());
    return Failure{error == EAGAIN ? -FI_ENOMEM : -error};
  }
  pthread_setname_np(thread, name);
  return thread;
}

}  // namespace lazyverbs
