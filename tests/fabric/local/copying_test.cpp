// Large transfers are copied once where the kernel allows it, and still arrive where it does not.
#include <criterion/criterion.h>
#include <linux/capability.h>
#include <rdma/fi_errno.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "fabric/local/dialogue.hpp"
#include "fabric/onesided/support/pacing.hpp"
#include "fabric/onesided/support/rma.hpp"
#include "fabric/scale/confinement.hpp"
#include "support/log_capture.hpp"
#include "support/ports.hpp"

using namespace local;
using namespace onesided;

namespace {

void allow_copying() {
  require_shared_memory();
  set_setting("FI_LAZYVERBS_CMA", "1");
}

void give_up_tracing_others() {
  __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
  __user_cap_data_struct sets[2] = {};
  CHECK_EQ(syscall(SYS_capget, &header, sets), 0);
  sets[0].effective &= ~(1U << CAP_SYS_PTRACE);
  CHECK_EQ(syscall(SYS_capset, &header, sets), 0);
}

void talk(Channel& other) {
  Node node(with_rma());
  hold_dialogue(node, other, Turn::AtOnce);
}

void talk_without_copying(Channel& other) {
  capture_log();
  talk(other);
  CHECK(take_log().find("copied twice") != std::string::npos);
}

int wait_status_of(Callback<int()> body) {
  const pid_t child = fork();
  CHECK(child >= 0);
  if (child == 0) _exit(body());
  int status = 0;
  CHECK_EQ(waitpid(child, &status, 0), child);
  return status;
}

// The owner closes the region after so many polls, and then reuses or unmaps its memory. Gives the
// read's error.
int read_a_closing_region(uint64_t polls, bool unmaps) {
  constexpr size_t kSize = 4 * kMiB;
  const Note note("polls", polls);
  Pair pair(with_rma());
  pair.flush();
  void* memory = mmap(nullptr, kSize, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  CHECK(memory != MAP_FAILED);
  const std::string bytes = pattern(polls, kSize);
  bytes.copy(static_cast<char*>(memory), kSize);
  Registration region(pair.b, memory, kSize);
  const fi_rma_iov remote = region.remote(0, kSize);
  const Buffer into(kSize, {}, 0);
  fi_context2 context{};
  CHECK_EQ(fi_read(pair.a.ep(), into.start(), kSize, nullptr, pair.to_b, remote.addr, remote.key,
                   &context),
           0);
  for (uint64_t i = 0; i < polls; ++i) (i % 2 == 0 ? pair.b : pair.a).tx().poll();
  region.close();
  // New pages under the old address: zeroes, or none that can be read.
  CHECK(mmap(memory, kSize, unmaps ? PROT_NONE : PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED,
             -1, 0) == memory);
  const int error = pair.a.tx().take(&context).error;
  if (error == 0) into.expect(bytes);
  munmap(memory, kSize);
  return error;
}

}  // namespace

Test(shm_copying, a_large_message_needs_no_call_of_its_sender) {
  allow_copying();
  Pair pair;
  pair.flush();
  const Send send(pair.a, pair.to_b, {.size = kMiB});
  {
    const Pause pause(pair.a);
    Receive(pair.b, {.size = kMiB}).expect(send.message());
  }
  send.expect_done();
}

Test(shm_copying, falls_back_under_a_seccomp_filter) {
  allow_copying();
  PeerProcess filtered([](Channel& parent) {
    scale::filter_copying(SECCOMP_RET_ERRNO | EPERM);
    talk_without_copying(parent);
  });
  talk(filtered);
}

Test(shm_copying, is_not_even_tried_when_it_is_off) {
  allow_copying();
  PeerProcess filtered([](Channel& parent) {
    set_setting("FI_LAZYVERBS_CMA", "0");
    scale::filter_copying(SECCOMP_RET_KILL_PROCESS);
    talk_without_copying(parent);
  });
  talk(filtered);
}

Test(shm_copying, falls_back_for_a_peer_that_may_not_be_traced) {
  allow_copying();
  PeerProcess guarded([](Channel& parent) {
    CHECK_EQ(prctl(PR_SET_DUMPABLE, 0), 0);
    talk(parent);
    // For LeakSanitizer.
    CHECK_EQ(prctl(PR_SET_DUMPABLE, 1), 0);
  });
  give_up_tracing_others();
  talk_without_copying(guarded);
}

Test(shm_copying, falls_back_for_a_peer_outside_our_pid_namespace) {
  allow_copying();
  require_root();
  if (wait_status_of([] { return unshare(CLONE_NEWPID); }) != 0) {
    skip("needs the right to make a PID namespace");
  }
  PeerProcess contained([](Channel& parent) {
    CHECK_EQ(unshare(CLONE_NEWPID), 0);
    const int status = wait_status_of([&] {
      CHECK_EQ(prctl(PR_SET_PDEATHSIG, SIGKILL), 0);
      CHECK_EQ(getpid(), 1);
      talk_without_copying(parent);
      return 0;
    });
    // LeakSanitizer could start no process now.
    _exit(status == 0 ? EXIT_SUCCESS : EXIT_FAILURE);
  });
  talk(contained);
}

Test(shm_copying, a_region_closed_during_a_read_gives_its_bytes_or_an_error) {
  require_shared_memory();
  for (const bool unmaps : {false, true}) {
    const Note note(unmaps ? "unmapped" : "reused");
    uint64_t polls = 0;
    for (int error = 0; (error = read_a_closing_region(polls, unmaps)) != 0;
         polls += 1 + (polls / 4)) {
      CHECK_EQ(error, FI_EACCES);
    }
    CHECK(polls > 0);
  }
}
