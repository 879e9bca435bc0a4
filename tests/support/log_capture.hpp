#pragma once

#include <rdma/providers/fi_log.h>
#include <string>

namespace support {

// From now until the process ends, keeps what the provider under test logs at this level or
// above, and drops the rest of libfabric's log.
void capture_log(fi_log_level level = FI_LOG_INFO);

// What was logged since the last call.
std::string take_log();

}  // namespace support
