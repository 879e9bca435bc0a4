// No limit ends a process, and the log names the one that was met, with its value.
#include <criterion/criterion.h>
#include <unistd.h>

#include "support/log_capture.hpp"
#include "support/ports.hpp"
#include "support/transfer.hpp"
#include "support/user.hpp"

using namespace support;

namespace {

void expect_only_this_limit_logged(const std::string& remedy) {
  const std::string log = take_log();
  const Note note(log);
  CHECK(log.find(remedy) != std::string::npos);
  for (size_t at = 0; (at = log.find("ulimit", at + 1)) != std::string::npos;) {
    CHECK_EQ(log.substr(at, remedy.size()), remedy);
  }
}

// Runs `meet` under the limit.
void under_limit(int resource, rlim_t value, Callback<void()> meet) {
  rlimit before{};
  CHECK_EQ(getrlimit(resource, &before), 0);
  take_log();
  set_soft_limit(resource, value);
  meet();
  set_soft_limit(resource, before.rlim_cur);
}

// A first message fails under the limit, and one after it gets through.
void fail_first_contact(int resource, rlim_t value, const std::string& remedy) {
  Pair pair;
  under_limit(resource, value, [&] { Send(pair.a, pair.to_b, {.size = 8}).expect_error(); });
  expect_only_this_limit_logged(remedy);
  transfer(pair, {.size = 8});
}

}  // namespace

Test(shm_limits, file_size) {
  require_shared_memory();
  capture_log();
  fail_first_contact(RLIMIT_FSIZE, 0, "ulimit -f from 0 KiB");
  fail_first_contact(RLIMIT_FSIZE, 8 * kKiB, "ulimit -f from 8 KiB");
}

Test(shm_limits, descriptors) {
  require_shared_memory();
  capture_log();
  const Node node;
  const auto open_queue = [&] {
    fi_cq_attr attributes{};
    attributes.wait_obj = FI_WAIT_FD;
    Owned<fid_cq> queue;
    return fi_cq_open(node.domain.get(), &attributes, queue.out(), nullptr);
  };
  // First without the limit: UBSan needs a pipe when it meets a type for the first time.
  CHECK_EQ(open_queue(), 0);
  under_limit(RLIMIT_NOFILE, 3, [&] { CHECK_EQ(open_queue(), -FI_EMFILE); });
  expect_only_this_limit_logged("ulimit -n from 3");
}

Test(shm_limits, threads) {
  require_shared_memory();
  if (geteuid() == 0) skip("the limit does not bind root");
  capture_log();
  Node node({.stage = Stage::Bound});
  under_limit(RLIMIT_NPROC, 1, [&] { CHECK_EQ(fi_enable(node.ep()), -FI_ENOMEM); });
  expect_only_this_limit_logged("ulimit -u from 1");
  CHECK_EQ(fi_enable(node.ep()), 0);
}
