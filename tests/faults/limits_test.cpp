// A limit gives an error that names it and its remedy, and the same call works once there is room.
#include <criterion/criterion.h>
#include <sys/resource.h>
#include <unistd.h>

#include "faults/support/audit.hpp"
#include "faults/support/fork_server.hpp"
#include "faults/support/round_trip.hpp"
#include "support/log_capture.hpp"
#include "support/ports.hpp"
#include "support/rdma_cgroup.hpp"
#include "support/user.hpp"

using namespace faults;

namespace {

struct Setting {
  const RdmaCgroup* group;
  SharedState& shared;

  // The test runs the peers, which no limit binds.
  [[nodiscard]] Contact next_peer() const {
    const uint64_t asked = ++shared.stage;
    wait_until("a peer", [&] { return shared.stage > asked; });
    return shared.contact;
  }
};

template <void (*kBody)(const Setting&)>
void in_a_limited_process(const RdmaCgroup* group) {
  ForkServer fork_server;
  const auto body = [](SharedState& shared) {
    const Setting setting{static_cast<const RdmaCgroup*>(shared.args.job), shared};
    if (setting.group != nullptr) setting.group->join();
    const Audit audit;
    capture_log();
    kBody(setting);
    audit.expect_nothing_held();
  };
  Child child(fork_server, body, {.job = group});
  std::list<Echo> peers;
  for (SharedState& shared = child.shared(); !child.has_ended();) {
    wait_until("the child", [&] { return child.has_ended() || shared.stage % 2 == 1; });
    if (child.has_ended()) break;
    shared.contact = peers.emplace_back().contact();
    ++shared.stage;
  }
  CHECK_EQ(child.wait(), 0);
}

void expect_refusal(const Target& target, const char* what, const char* remedy) {
  take_log();
  expect_failure(target, kEager);
  const std::string log = take_log();
  const Note note(log);
  const size_t found = log.find(what);
  CHECK(found != std::string::npos);
  CHECK(log.find(remedy, found) < log.find('\n', found));
}

void refuse_a_context(const Setting& setting) {
  const std::string& full_device = test_port(1).device;
  setting.group->forbid_contexts(full_device);
  const Contact peer = setting.next_peer();
  FaultNode refused({.host = host_of(1)});
  FaultNode other;
  const Target target(refused, peer);
  expect_refusal(target, "refused a context", "hca_handle from 0 in");
  expect_success(Target(other, peer), kRendezvous);
  CHECK_EQ(open_contexts(), 1);
  setting.group->allow_contexts(full_device);
  expect_success(target, kRendezvous);
}

void refuse_a_queue_pair(const Setting& setting) {
  FaultNode node;
  const Target connected(node, setting.next_peer());
  const Target refused(node, setting.next_peer());
  expect_success(connected, kEager);
  setting.group->forbid_objects(test_port(0).device);
  // Nothing can be registered, so this is copied.
  expect_success(connected, kRendezvous);
  // Not even giving the other connection back makes room.
  expect_refusal(refused, "refused a queue pair", "hca_object from 0 in");
  setting.group->allow_objects(test_port(0).device);
  for (const Target* target : {&refused, &connected}) expect_success(*target, kRendezvous);
}

void allow_two_queue_pairs(const Setting& setting) {
  FaultNode node;
  std::list<Target> targets;
  while (targets.size() < 4) {
    expect_success(targets.emplace_back(node, setting.next_peer()), kInline);
    if (targets.size() == 2) setting.group->allow_no_more_objects(test_port(0).device);
  }
  CHECK(take_log().find("refused a queue pair") != std::string::npos);
  std::list<RoundTrip> round_trips;
  for (const Target& target : targets) round_trips.emplace_back(target, kRendezvous);
  for (RoundTrip& round_trip : round_trips) CHECK_EQ(-finish(round_trip, [] { return false; }), 0);
  CHECK_LE(ResourceCounter().count().qps, 2);
}

void refuse_locked_memory(const Setting& setting) {
  FaultNode node;
  const Target target(node, setting.next_peer());
  for (const rlim_t bytes : {0U, 65536U}) {
    set_soft_limit(RLIMIT_MEMLOCK, bytes);
    expect_refusal(target, "refused",
                   bytes == 0 ? "ulimit -l from 0 KiB" : "ulimit -l from 64 KiB");
  }
  set_soft_limit(RLIMIT_MEMLOCK, rlim_t{8} << 20U);
  expect_success(target, kEager);
  set_soft_limit(RLIMIT_MEMLOCK, pinned_bytes());
  for (const Protocol& protocol : {kPieces, kLargeRma}) expect_success(target, protocol);
}

}  // namespace

Test(limits, no_context_on_one_device) {
  if (test_port(0).device == test_port(1).device) skip("needs two devices");
  const RdmaCgroup group;
  in_a_limited_process<refuse_a_context>(&group);
}

Test(limits, no_further_queue_pair) {
  require_device();
  const RdmaCgroup group;
  in_a_limited_process<refuse_a_queue_pair>(&group);
}

Test(limits, few_queue_pairs_serve_all_peers_in_turn) {
  require_device();
  const RdmaCgroup group;
  in_a_limited_process<allow_two_queue_pairs>(&group);
}

Test(limits, too_little_locked_memory) {
  require_device();
  in_a_limited_process<refuse_locked_memory>(nullptr);
}
