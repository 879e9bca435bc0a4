#pragma once

#include <sys/prctl.h>
#include <sys/types.h>
#include <sys/uio.h>

#include "util/bytes.hpp"
#include "util/result.hpp"

namespace lazyverbs::shm {

// Yama by default lets only a process's ancestors read it, and ranks are siblings or cousins. This
// leaves the usual check, that the reader is the same user. Without Yama it fails, to no harm.
inline void allow_cma() { prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY); }

[[nodiscard]] inline int cma_read(pid_t process, uint64_t address, MutableBytes into) {
  while (!into.empty()) {
    const iovec local{into.data(), into.size()};
    const iovec remote{reinterpret_cast<void*>(address), into.size()};
    const ssize_t size = process_vm_readv(process, &local, 1, &remote, 1, 0);
    if (size <= 0) return last_error();
    address += static_cast<size_t>(size);
    into = into.subspan(static_cast<size_t>(size));
  }
  return 0;
}

}  // namespace lazyverbs::shm
