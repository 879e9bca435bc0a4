// Exiting, forking and unloading with the provider at work.
#include <criterion/criterion.h>
#include <dlfcn.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_tagged.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <thread>

#include "faults/support/audit.hpp"
#include "faults/support/fork_server.hpp"
#include "faults/support/msg_connection.hpp"
#include "faults/support/round_trip.hpp"
#include "support/log_capture.hpp"
#include "support/ports.hpp"
#include "support/process.hpp"
#include "support/user.hpp"

using namespace faults;

namespace {

void exit_at_a_call(SharedState& shared) {
  std::optional<FaultNode> msg_node;
  std::optional<MsgConnection> connection;
  if (!is_testing_shared_memory()) {
    msg_node.emplace(FaultNodeOptions{.type = FI_EP_MSG});
    CHECK(connection.emplace(*msg_node, *msg_node).attempt());
    connection->leave_work_in_flight();
  }
  FaultNode client({.progress = FI_PROGRESS_AUTO});
  const Echo echo;
  const RoundTrip round_trip(Target(client, echo.contact()), kPieces);
  shared.fault.action = wrapper::Action::Stall;
  shared.fault.nth = shared.args.number;
  wrapper::arm(&shared.fault);
  wait_until("the moment to exit", [&] { return round_trip.is_over() || shared.fault.has_struck; });
  std::exit(EXIT_SUCCESS);
}

bool are_other_threads_asleep() {
  for (const auto& task : std::filesystem::directory_iterator("/proc/self/task")) {
    std::string status;
    std::getline(std::ifstream(task.path() / "stat"), status);
    if (task.path().filename() != std::to_string(gettid()) &&
        status.find(") S ") == std::string::npos)
      return false;
  }
  return true;
}

// The child exits as a program would, unless LeakSanitizer would then count its parent's objects.
void in_a_fork(Callback<void()> body) {
  std::fflush(nullptr);
  // GCC 12's ASan takes no locks across a fork, and a thread that has just started is often inside
  // its allocator. The child would wait for that lock for ever.
  while (kHasAddressSanitizer && !are_other_threads_asleep()) std::this_thread::yield();
  const pid_t parent = getpid();
  const pid_t child = fork();
  CHECK(child >= 0);
  if (child == 0) {
    become_child_of(parent);
    body();
    kHasAddressSanitizer ? _exit(EXIT_SUCCESS) : std::exit(EXIT_SUCCESS);
  }
  int child_status = 0;
  wait_until("the child", [&] { return waitpid(child, &child_status, WNOHANG) == child; });
  CHECK_EQ(child_status, 0);
}

void expect_disowned(FaultNode& node) {
  fi_cq_tagged_entry entry{};
  fi_cq_attr attributes{};
  fid_cq* unused = nullptr;
  CHECK_EQ(fi_tinject(node.ep(), "", 0, 0, 0), -FI_EOPBADSTATE);
  CHECK_EQ(fi_cq_read(node.tx().handle().get(), &entry, 1), -FI_EOPBADSTATE);
  CHECK_EQ(fi_cq_open(node.domain.get(), &attributes, &unused, nullptr), -FI_EOPBADSTATE);
  node.fabric.close();
  node.domain.close();
  node.events.handle().close();
  node.tx().handle().close();
  node.endpoint.close();
}

void expect_fresh_objects_to_work() {
  FaultNode client;
  const Echo echo;
  expect_success(Target(client, echo.contact()), kRendezvous);
}

void expect_no_device() {
  FaultNode fresh;
  const Echo echo;
  take_log();
  CHECK_EQ(attempt(Target(fresh, echo.contact()), echo, kInline), FI_EPERM);
  CHECK(take_log().find("fork") != std::string::npos);
}

}  // namespace

Test(processes, exit_with_objects_open) {
  ForkServer fork_server;
  Child whole(fork_server, exit_at_a_call);
  wait_until("the child to exit", [&] { return whole.has_ended(); });
  CHECK_EQ(whole.wait(), 0);
  const std::vector<uint64_t> points = choose(whole.shared().fault.seen, 2);
  for (const uint64_t nth : points) {
    const Note note("exiting at call", nth);
    Child child(fork_server, exit_at_a_call, {.number = nth});
    wait_until("the child to exit", [&] { return child.has_ended(); });
    CHECK_EQ(child.wait(), 0);
  }
  report_count("moments of exiting", points.size() + 1);
}

Test(processes, fork_and_system_during_traffic) {
  const Audit audit;
  capture_log();
  {
    FaultNode client;
    Echo echo;
    const Target target(client, echo.contact());
    for (const uint64_t polls : choose(24, 2)) {
      std::list<RoundTrip> round_trips;
      for (const Protocol& protocol : {kStream, kPieces, kLargeRma, kAtomic}) {
        round_trips.emplace_back(target, protocol, round_trips.size());
      }
      for (uint64_t i = 0; i < polls; ++i) poll_all();
      CHECK_EQ(std::system("true"), 0);
      in_a_fork([&] {
        expect_disowned(client);
        // Another thread polls none of the inherited objects.
        std::thread(is_testing_shared_memory() || is_testing_tcp_wireup()
                        ? expect_fresh_objects_to_work
                        : expect_no_device)
            .join();
      });
      for (RoundTrip& round_trip : round_trips)
        CHECK_EQ(-finish(round_trip, [] { return false; }), 0);
    }
  }
  audit.expect_no_trace();
}

Test(processes, a_fork_before_any_device_is_open_leaves_both_working) {
  FaultNode inherited;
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
