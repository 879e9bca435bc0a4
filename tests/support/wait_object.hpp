// The descriptor of a queue or a counter that was opened with FI_WAIT_FD.
#pragma once

#include <rdma/fabric.h>

#include "support/progress.hpp"

namespace support {

constexpr int kPatienceMilliseconds = 1000 * kPatienceSeconds;

int descriptor_of(fid_t object);

// Blocks without polling any queue, and with -1 for ever.
bool becomes_readable(fid_t object, int milliseconds);

}  // namespace support
