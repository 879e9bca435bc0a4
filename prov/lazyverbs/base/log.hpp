// Logging through libfabric. Whoever first classifies an error logs it, once.
#pragma once

#include <rdma/fabric.h>
#include <rdma/providers/fi_log.h>

namespace lazyverbs {

// libfabric knows a provider by this object's address. The entry point fills in its operations.
fi_provider& provider();

// The text of a libfabric or errno code of either sign.
inline const char* describe(int error) { return fi_strerror(error < 0 ? -error : error); }

}  // namespace lazyverbs

#define LV_WARN(subsystem, format, ...) \
  FI_WARN(&::lazyverbs::provider(), FI_LOG_##subsystem, format "\n" __VA_OPT__(, ) __VA_ARGS__)
// Whatever FI_LOG_LEVEL says: for what the user has asked for, or has typed in vain.
#define LV_NOTICE(subsystem, format, ...)                                               \
  fi_log(&::lazyverbs::provider(), FI_LOG_WARN, FI_LOG_##subsystem, __func__, __LINE__, \
         format "\n" __VA_OPT__(, ) __VA_ARGS__)
#define LV_INFO(subsystem, format, ...) \
  FI_INFO(&::lazyverbs::provider(), FI_LOG_##subsystem, format "\n" __VA_OPT__(, ) __VA_ARGS__)
