#include "fabric/scale/confinement.hpp"

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <cstddef>
#include <iterator>

#include "support/check.hpp"

namespace scale {

namespace {

void filter_call(uint32_t call, uint32_t verdict) {
  sock_filter steps[] = {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
                         BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 1),
                         BPF_STMT(BPF_RET | BPF_K, verdict),
                         BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)};
  const sock_fprog program{std::size(steps), steps};
  CHECK_EQ(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
  if (syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_TSYNC, &program) != 0)
    support::skip("needs seccomp");
}

}  // namespace

void forbid_userfaultfd() { filter_call(SYS_userfaultfd, SECCOMP_RET_ERRNO | EPERM); }

void filter_copying(uint32_t verdict) { filter_call(SYS_process_vm_readv, verdict); }

void filter_writing(uint32_t verdict) { filter_call(SYS_process_vm_writev, verdict); }

}  // namespace scale
