// Exiting, forking and unloading with the provider at work.
#include <criterion/criterion.h>
#include <dlfcn.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_tagged.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdlib>
#include <thread>

#include "faults/support/audit.hpp"
#include "faults/support/conversation.hpp"
#include "faults/support/errand.hpp"
#include "faults/support/nursery.hpp"
#include "support/log_capture.hpp"
#include "support/ports.hpp"
#include "support/user.hpp"

using namespace faults;

namespace {

void exit_at_a_call(Board& board) {
  std::optional<Site> msg_site;
  std::optional<Conversation> talk;
  if (!is_testing_shared_memory()) {
    msg_site.emplace(SiteOptions{.type = FI_EP_MSG});
    CHECK(talk.emplace(*msg_site, *msg_site).attempt());
    talk->leave_work_in_flight();
  }
  Site client({.progress = FI_PROGRESS_AUTO});
  const Echo echo;
  const Errand errand(Target(client, echo.contact()), kPieces);
  board.fault.action = wrapper::Action::Stall;
  board.fault.nth = board.order.number;
  wrapper::arm(&board.fault);
  wait_until("the moment to exit", [&] { return errand.is_over() || board.fault.has_struck; });
  std::exit(EXIT_SUCCESS);
}

// The child exits as a program would, unless LeakSanitizer would then count its parent's objects.
void in_a_fork(Callback<void()> body) {
  std::fflush(nullptr);
  const pid_t child = fork();
  CHECK(child >= 0);
  if (child == 0) {
    report_failures_on_stderr();
    body();
    kHasAddressSanitizer ? _exit(EXIT_SUCCESS) : std::exit(EXIT_SUCCESS);
  }
  int child_status = 0;
  wait_until("the child", [&] { return waitpid(child, &child_status, WNOHANG) == child; });
  CHECK_EQ(child_status, 0);
}

void expect_disowned(Site& site) {
  fi_cq_tagged_entry entry{};
  fi_cq_attr attributes{};
  fid_cq* unused = nullptr;
  CHECK_EQ(fi_tinject(site.ep(), "", 0, 0, 0), -FI_EOPBADSTATE);
  CHECK_EQ(fi_cq_read(site.cq.get(), &entry, 1), -FI_EOPBADSTATE);
  CHECK_EQ(fi_cq_open(site.domain.get(), &attributes, &unused, nullptr), -FI_EOPBADSTATE);
  site.fabric.close();
  site.domain.close();
  site.eq.close();
  site.cq.close();
  site.endpoint.close();
}

void expect_fresh_objects_to_work() {
  Site client;
  const Echo echo;
  expect_success(Target(client, echo.contact()), kRendezvous);
}

void expect_no_device() {
  char memory[8];
  fid_mr* unused = nullptr;
  const Site fresh;
  take_log();
  CHECK_EQ(fi_mr_reg(fresh.domain.get(), memory, sizeof memory, FI_REMOTE_READ, 0, 0, 0, &unused,
                     nullptr),
           -FI_EPERM);
  CHECK(take_log().find("fork") != std::string::npos);
}

}  // namespace

Test(processes, exit_with_objects_open) {
  Nursery nursery;
  Child whole(nursery, exit_at_a_call);
  wait_until("the child to exit", [&] { return whole.has_ended(); });
  CHECK_EQ(whole.wait(), 0);
  const std::vector<uint64_t> points = choose(whole.board().fault.seen, 2);
  for (const uint64_t nth : points) {
    const Note note("exiting at call", nth);
    Child child(nursery, exit_at_a_call, {.number = nth});
    wait_until("the child to exit", [&] { return child.has_ended(); });
    CHECK_EQ(child.wait(), 0);
  }
  report_count("moments of exiting", points.size() + 1);
}

Test(processes, fork_and_system_during_traffic) {
  const Audit audit;
  capture_log();
  {
    Site client;
    Echo echo;
    const Target target(client, echo.contact());
    for (const uint64_t polls : choose(24, 2)) {
      std::list<Errand> errands;
      for (const Protocol& protocol : {kStream, kPieces, kLargeRma, kAtomic}) {
        errands.emplace_back(target, protocol, errands.size());
      }
      for (uint64_t i = 0; i < polls; ++i) poll_all();
      CHECK_EQ(std::system("true"), 0);
      in_a_fork([&] {
        expect_disowned(client);
        if (!is_testing_shared_memory()) return expect_no_device();
        // Another thread polls none of the inherited objects.
        std::thread(expect_fresh_objects_to_work).join();
      });
      for (Errand& errand : errands) CHECK_EQ(-finish(errand, [] { return false; }), 0);
    }
  }
  audit.expect_no_trace();
}

Test(processes, a_fork_before_any_device_is_open_leaves_both_working) {
  Site inherited;
  in_a_fork([&] {
    expect_disowned(inherited);
    expect_fresh_objects_to_work();
  });
  const Echo echo;
  expect_success(Target(inherited, echo.contact()), kRendezvous);
}

Test(processes, libfabric_is_unloaded_and_loaded_again) {
  require_unlimited_locked_memory();
  Dl_info library{};
  CHECK(dladdr(dlsym(RTLD_NEXT, "fi_version"), &library) != 0);
  const std::string host = host_of(0);
  // One round leaves its objects open on purpose.
  const std::string command =
      R"(ASAN_OPTIONS=$ASAN_OPTIONS:detect_leaks=0 "$FI_PROVIDER_PATH/../bin/reload-libfabric" ')" +
      std::string(library.dli_fname) + "' " + host;
  CHECK_EQ(std::system(command.c_str()), 0);
}
