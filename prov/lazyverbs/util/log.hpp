// Logging through libfabric. Whoever first classifies an error logs it, once.
#pragma once

#include <rdma/fabric.h>
#include <rdma/providers/fi_log.h>
#include <atomic>
#include <cerrno>
#include "util/cancellation.hpp"

namespace lazyverbs {

// libfabric knows a provider by this object's address. The entry point fills in its operations.
fi_provider& provider();

// The text of a libfabric or errno code of either sign.
inline const char* describe(int error) { return fi_strerror(error < 0 ? -error : error); }

// Threads that ask at the same moment may both get true.
inline bool is_time_to_warn(fi_log_subsys subsystem, std::atomic<uint64_t>& next_time) {
  uint64_t time = next_time;
  if (fi_log_ready(&provider(), FI_LOG_WARN, subsystem, &time) == 0) return false;
  next_time = time;
  return true;
}

}  // namespace lazyverbs

// Writing the line is a cancellation point.
#define LV_LOG_IF(condition, level, subsystem, format, ...)                                       \
  do {                                                                                            \
    if (condition) {                                                                              \
      const ::lazyverbs::DeferCancellation while_logging;                                         \
      const int errno_before_logging = errno;                                                     \
      fi_log(&::lazyverbs::provider(), level, FI_LOG_##subsystem, __builtin_FUNCTION(), __LINE__, \
             format "\n" __VA_OPT__(, ) __VA_ARGS__);                                             \
      errno = errno_before_logging;                                                               \
    }                                                                                             \
  } while (false)
#define LV_LOG(level, subsystem, ...)                                                              \
  LV_LOG_IF(fi_log_enabled(&::lazyverbs::provider(), level, FI_LOG_##subsystem), level, subsystem, \
            __VA_ARGS__)

#define LV_WARN(subsystem, ...) LV_LOG(FI_LOG_WARN, subsystem, __VA_ARGS__)
// For what may happen in every call.
#define LV_WARN_SPARSE(subsystem, ...)                                                             \
  do {                                                                                             \
    static constinit std::atomic<uint64_t> next_time = 0;                                          \
    LV_LOG_IF(::lazyverbs::is_time_to_warn(FI_LOG_##subsystem, next_time), FI_LOG_WARN, subsystem, \
              __VA_ARGS__);                                                                        \
  } while (false)
// Whatever FI_LOG_LEVEL says: for what the user has asked for, or has typed in vain.
#define LV_NOTICE(subsystem, ...) LV_LOG_IF(true, FI_LOG_WARN, subsystem, __VA_ARGS__)
#define LV_INFO(subsystem, ...) LV_LOG(FI_LOG_INFO, subsystem, __VA_ARGS__)
