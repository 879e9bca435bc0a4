#pragma once

#include <string>

namespace support {

// From now until the process ends, keeps what the provider under test logs at level info or
// above, and drops the rest of libfabric's log.
void capture_log();

// What was logged since the last call.
std::string take_log();

}  // namespace support
