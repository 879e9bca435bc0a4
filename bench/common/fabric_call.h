// CALL runs a libfabric function that must return 0.
#pragma once

#include <rdma/fi_errno.h>
#include <sys/types.h>

#include "support.h"

static inline void check(const char* call, ssize_t result) {
  if (result != 0) fail(call, fi_strerror((int)-result));
}
#define CALL(function, ...) check(#function, function(__VA_ARGS__))
