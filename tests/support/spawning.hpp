#pragma once

namespace support {

// Criterion's runner has threads, and allocates between fork and exec. GCC 12's ASan does not lock
// its allocator across a fork, so that child can wait for ever on a lock of a thread that it lacks.
// After this call the process's children allocate without ASan, and so must do little but exec.
void keep_children_out_of_asan();

}  // namespace support
