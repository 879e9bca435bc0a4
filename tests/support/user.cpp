#include "support/user.hpp"

#include <linux/capability.h>
#include <linux/securebits.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <string>

#include "support/check.hpp"
#include "support/ports.hpp"

namespace support {
namespace {

constexpr uid_t kNobody = 65534;
constexpr rlim_t kLockedBytes = rlim_t{8} << 20U;
bool was_root = false;

void cap_soft_limit(int resource, rlim_t most) {
  rlimit limit{};
  getrlimit(resource, &limit);
  limit.rlim_cur = std::min(most, limit.rlim_max);
  setrlimit(resource, &limit);
}

// A limit that the test has lowered or lifted stays.
void add_locked_memory(rlim_t bytes) {
  rlimit limit{};
  getrlimit(RLIMIT_MEMLOCK, &limit);
  if (limit.rlim_cur == RLIM_INFINITY || limit.rlim_cur < kLockedBytes) return;
  cap_soft_limit(RLIMIT_MEMLOCK, limit.rlim_cur + bytes);
}

// For this thread and those that it starts: Criterion's own has no right to change back. The
// permitted set stays, for require_root(). An ordinary user keeps the one right to reach root's
// files, since the checkout may be among them.
bool become(uid_t user) {
  __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
  __user_cap_data_struct sets[2] = {};
  const bool is_root = user == 0;
  if (syscall(SYS_capget, &header, sets) != 0) return false;
  for (auto& half : sets) half.effective = half.permitted;
  if (syscall(SYS_capset, &header, sets) != 0 ||
      prctl(PR_SET_SECUREBITS, is_root ? 0 : SECBIT_NO_SETUID_FIXUP) != 0 ||
      syscall(SYS_setgroups, 0, nullptr) != 0 || syscall(SYS_setresgid, user, user, user) != 0 ||
      syscall(SYS_setresuid, user, user, user) != 0) {
    return false;
  }
  if (!is_root) {
    sets[0].effective = sets[0].inheritable = 1U << CAP_DAC_OVERRIDE;
    sets[1].effective = 0;
    if (syscall(SYS_capset, &header, sets) != 0) return false;
    prctl(PR_CAP_AMBIENT, PR_CAP_AMBIENT_RAISE, CAP_DAC_OVERRIDE, 0, 0);
  }
  // A change of user takes both away.
  return prctl(PR_SET_DUMPABLE, 1) == 0 && prctl(PR_SET_PDEATHSIG, SIGKILL) == 0;
}

// Criterion's runner stays as it is. It gives each test's process a file, which that must unlink.
[[gnu::constructor]] void become_ordinary_user() {
  const char* file = std::getenv("BXFI_MAP");
  if (file == nullptr) return;
  cap_soft_limit(RLIMIT_NOFILE, 1024);
  cap_soft_limit(RLIMIT_MEMLOCK, kLockedBytes);
  // Root in a user namespace may have no other user to become, and has no privilege to lose.
  const std::string path = std::string("/dev/shm/") + file;
  if (geteuid() == 0) was_root = chown(path.c_str(), kNobody, kNobody) == 0 && become(kNobody);
  if (geteuid() == 0)
    std::fputs("cannot become an ordinary user, so the test runs as root\n", stderr);
}

}  // namespace

void require_root() {
  if (!was_root) skip("needs root");
  CHECK(become(0));
  cap_soft_limit(RLIMIT_NOFILE, RLIM_INFINITY);
  cap_soft_limit(RLIMIT_MEMLOCK, RLIM_INFINITY);
}

void give_up_root() {
  cap_soft_limit(RLIMIT_NOFILE, 1024);
  cap_soft_limit(RLIMIT_MEMLOCK, kLockedBytes);
  CHECK(become(kNobody));
}

void require_unlimited_locked_memory() {
  if (!is_testing_shared_memory()) set_soft_limit(RLIMIT_MEMLOCK, RLIM_INFINITY);
}

void add_locked_memory_for_endpoint() {
  static std::atomic<rlim_t> endpoints;
  // Two fit in the default.
  if (++endpoints > 2) add_locked_memory(kLockedBytes);
}

void add_locked_memory_for_region(size_t size) {
  if (size >= kLockedBytes / 8) add_locked_memory(size);
}

void set_soft_limit(int resource, rlim_t value) {
  rlimit limit{};
  CHECK_EQ(getrlimit(resource, &limit), 0);
  limit.rlim_cur = value;
  if (setrlimit(resource, &limit) != 0) skip("needs a higher hard limit; see ulimit -Ha");
}

}  // namespace support
