// Connecting while the listener, the subnet administrator or the neighbour table is overloaded.
#include <criterion/criterion.h>
#include <unistd.h>

#include <deque>
#include <list>

#include "faults/support/msg_connection.hpp"
#include "faults/support/round_trip.hpp"
#include "faults/support/scale.hpp"
#include "faults/wrapper/control.hpp"
#include "support/peer_process.hpp"
#include "support/ports.hpp"
#include "support/transfer.hpp"
#include "support/user.hpp"

using namespace faults;

namespace {

const Message kGreeting{.size = kInlineSize, .seed = 1};

void call_all_at_once(Channel& parent, size_t count) {
  std::deque<Node> callers;
  callers.emplace_back(NodeOptions{.port = 1});
  while (callers.size() < count) {
    callers.emplace_back(NodeOptions{.port = 1, .sharing = Sharing::Av, .owner = &callers.front()});
  }
  const fi_addr_t root = callers.front().insert(parent.exchange({}));
  parent.meet();
  {
    std::list<Send> sends;
    for (Node& caller : callers) sends.emplace_back(caller, root, kGreeting);
    for (const Send& send : sends) send.expect_done();
  }
  parent.meet();
  while (!callers.empty()) callers.pop_back();
}

void storm(size_t processes, size_t each, Callback<void()> prepare_root) {
  require_device();
  require_unlimited_locked_memory();
  std::list<PeerProcess> crowds;
  while (crowds.size() < processes) {
    crowds.emplace_back([&](Channel& parent) { call_all_at_once(parent, each); });
  }
  prepare_root();
  Node root;
  for (PeerProcess& crowd : crowds) crowd.exchange(root.name());
  for (PeerProcess& crowd : crowds) crowd.meet();
  for (size_t i = 0; i < processes * each; ++i)
    Receive(root, {.size = kGreeting.size}).expect(kGreeting);
  for (PeerProcess& crowd : crowds) crowd.meet();
}

}  // namespace

Test(storms, all_reach_a_root_whose_backlog_is_4_while_a_tenth_of_the_steps_time_out) {
  wrapper::time_out_one_step_in(10);
  storm(5, is_full_run() ? 50 : 10, [] { wrapper::limit_backlogs(4); });
  CHECK(wrapper::steps_timed_out() > 0);
}

// Accepting them all takes several times their timeout.
Test(storms, a_root_that_is_busy_is_not_taken_for_dead) {
  set_setting("FI_LAZYVERBS_CONNECT_TIMEOUT", "6");
  storm(1, 30, [] { wrapper::show_ready_queue_pairs([](ibv_qp*) { usleep(400000); }); });
}

Test(storms, a_timeout_on_either_side_only_delays_a_connection) {
  require_ib_transport();
  FaultNode client;
  const Echo echo;
  FaultNode connected({.type = FI_EP_MSG});
  // Each side's step to RTR fails once, whichever comes first.
  wrapper::time_out_each_first_rtr();
  expect_success(Target(client, echo.contact()), kEager);
  CHECK_EQ(wrapper::steps_timed_out(), 2);
  CHECK(MsgConnection(connected, connected).attempt());
  CHECK_EQ(wrapper::steps_timed_out(), 4);
}

// The entry may expire between any two, on a slow machine.
Test(storms, a_path_to_a_node_serves_its_other_ranks) {
  require_ib_rdmacm();
  require_unlimited_locked_memory();
  wrapper::give_paths_a_lid();
  FaultNode client;
  std::list<Echo> ranks;
  wait_until("a connection without a query", [&] {
    const Target target(client, ranks.emplace_back().contact());
    wrapper::count_calls("rdma_resolve_route");
    expect_success(target, kEager);
    return wrapper::calls_counted() == 0;
  });
  CHECK(ranks.size() > 1);
}
