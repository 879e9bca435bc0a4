// Started by root, each test becomes an ordinary user before it begins. Its soft limits are a
// distribution's defaults: 1,024 descriptors, and 8 MiB of locked memory.
#pragma once

#include <sys/resource.h>

#include <cstddef>

namespace support {

// Becomes root again, with the hard limits, or else skips the test. Call it before any thread
// starts.
void require_root();
// For a child of such a test, which then has the default limits again.
void give_up_root();
// For a test with more endpoints or regions in one process than the default has room for. Skips it
// if the hard limit has none either.
void require_unlimited_locked_memory();
// Before each endpoint. Most stand in for another process, so each brings its own locked memory.
void add_locked_memory_for_endpoint();
// Before registering one. No user can have large regions within the default.
void add_locked_memory_for_region(size_t size);
// Skips the test if that is above the hard limit.
void set_soft_limit(int resource, rlim_t value);

}  // namespace support
