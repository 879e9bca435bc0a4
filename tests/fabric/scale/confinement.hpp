// Each of these lasts until the test's process ends. They bind all its threads.
#pragma once
#include <linux/seccomp.h>
#include <cstdint>

namespace scale {

// As the seccomp profiles of container runtimes do.
void forbid_userfaultfd();
// `verdict` is seccomp's, for each process_vm_readv.
void filter_copying(uint32_t verdict);
// The same for process_vm_writev.
void filter_writing(uint32_t verdict);

}  // namespace scale
