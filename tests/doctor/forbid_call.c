// Runs a program under a seccomp filter that refuses one system call, as a container's might.
//   usage: forbid-call userfaultfd|process_vm_readv PROGRAM [ARG...]
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { StatusNotRun = 125 };

static int number_of(const char* call) {
  if (strcmp(call, "userfaultfd") == 0) return SYS_userfaultfd;
  return strcmp(call, "process_vm_readv") == 0 ? SYS_process_vm_readv : -1;
}

int main(int argc, char** argv) {
  if (argc < 3 || number_of(argv[1]) < 0) {
    fputs("usage: forbid-call userfaultfd|process_vm_readv PROGRAM [ARG...]\n", stderr);
    return StatusNotRun;
  }
  struct sock_filter steps[] = {
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, (unsigned)number_of(argv[1]), 0, 1),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
  };
  const struct sock_fprog filter = {sizeof steps / sizeof *steps, steps};
  if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
      prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) == 0) {
    execvp(argv[2], argv + 2);
  }
  perror("forbid-call");
  return StatusNotRun;
}
