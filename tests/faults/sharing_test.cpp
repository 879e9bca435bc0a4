// What an endpoint's peers share: its completion queue, its buffers, and librdmacm's context.
#include <criterion/criterion.h>
#include <fcntl.h>
#include <poll.h>
#include <rdma/fi_tagged.h>
#include <unistd.h>

#include <deque>
#include <list>

#include "faults/support/raw_peer.hpp"
#include "faults/support/round_trip.hpp"
#include "faults/wrapper/control.hpp"
#include "support/kernel_counts.hpp"
#include "support/peer_process.hpp"
#include "support/ports.hpp"
#include "support/transfer.hpp"
#include "support/user.hpp"

using namespace faults;

namespace {

// It leaves room for 512 sends, so that a few peers are a crowd.
constexpr int kSmallCq = 1024;

void inject(Node& node, fi_addr_t peer, int count) {
  for (int i = 0; i < count; ++i) {
    CHECK_EQ(retry_while_busy([&] { return fi_tinject(node.ep(), "", 1, peer, 1); }), 0);
  }
}

// Another library's queue pair on librdmacm's context for the second port.
class Stranger {
 public:
  Stranger() : pd_(ibv_alloc_pd(context())), cq_(ibv_create_cq(context(), 4, nullptr, nullptr, 0)) {
    ibv_srq_init_attr shared{nullptr, {4, 1, 0}};
    srq_.reset(ibv_create_srq(pd_.get(), &shared));
    ibv_qp_init_attr wanted{nullptr,         cq_.get(),  cq_.get(), srq_.get(),
                            {4, 0, 1, 0, 0}, IBV_QPT_RC, 0};
    qp_.reset(ibv_create_qp(pd_.get(), &wanted));
    CHECK(qp_ != nullptr);
  }

  void expect_own_event() const {
    CHECK_EQ(fcntl(context()->async_fd, F_GETFL) & O_NONBLOCK, 0);
    ibv_qp_attr attributes{};
    attributes.qp_state = IBV_QPS_INIT;
    attributes.port_num = 1;
    CHECK_EQ(ibv_modify_qp(qp_.get(), &attributes,
                           IBV_QP_STATE | IBV_QP_PORT | IBV_QP_PKEY_INDEX | IBV_QP_ACCESS_FLAGS),
             0);
    attributes.qp_state = IBV_QPS_ERR;
    CHECK_EQ(ibv_modify_qp(qp_.get(), &attributes, IBV_QP_STATE), 0);
    // Time for the provider to take it.
    usleep(500000);
    pollfd readable{context()->async_fd, POLLIN, 0};
    CHECK_EQ(poll(&readable, 1, 5000), 1);
    ibv_async_event event{};
    CHECK_EQ(ibv_get_async_event(context(), &event), 0);
    ibv_ack_async_event(&event);
    CHECK(event.element.qp == qp_.get());
  }

 private:
  [[nodiscard]] ibv_context* context() const { return id_.get()->verbs; }

  RawId id_;
  Raw<ibv_pd, ibv_dealloc_pd> pd_;
  Raw<ibv_cq, ibv_destroy_cq> cq_;
  Raw<ibv_srq, ibv_destroy_srq> srq_;
  Raw<ibv_qp, ibv_destroy_qp> qp_;
};

// Gives the contexts that the process holds, of which one is on the first port.
size_t share_a_device(bool stranger_is_first) {
  require_ib_rdmacm();
  if (host_of(0) == host_of(1)) skip("needs two devices");
  std::optional<Stranger> stranger;
  if (stranger_is_first) stranger.emplace();
  Pair pair;
  pair.flush();
  if (!stranger_is_first) stranger.emplace();
  stranger->expect_own_event();

  // More than its receive queue holds, so its async thread still has to step in.
  pair.b.set_polling(Polling::Paused);
  inject(pair.a, pair.to_b, 600);
  pair.b.set_polling(Polling::Read);
  pair.flush();
  return open_contexts();
}

}  // namespace

// The request that begins a batch is the one that is signalled, and takes the general path.
Test(sharing, idle_peers_give_back_their_room_in_the_completion_queue) {
  require_ib_rdmacm();
  require_unlimited_locked_memory();
  wrapper::limit_completion_queues(kSmallCq);
  Pair pair;
  std::deque<Node> idle;
  for (int i = 0; i < 12; ++i) {
    const Node& peer =
        idle.emplace_back(NodeOptions{.port = 1, .sharing = Sharing::Domain, .owner = &pair.b});
    inject(pair.a, pair.a.insert(peer.name()), 70);
  }
  inject(pair.a, pair.to_b, 200);
  const uint64_t before = wrapper::signalled_requests();
  inject(pair.a, pair.to_b, 640);
  CHECK_LE(wrapper::signalled_requests() - before, 32);
  pair.flush();
}

Test(sharing, stopped_peers_do_not_take_all_the_room) {
  constexpr size_t kStopped = 5;
  require_ib_rdmacm();
  PeerProcess stopped([](Channel& parent) {
    require_unlimited_locked_memory();
    std::list<Node> nodes;
    while (nodes.size() < kStopped)
      parent.exchange(nodes.emplace_back(NodeOptions{.port = 1}).name());
    parent.meet();
    parent.meet();
  });
  wrapper::limit_completion_queues(kSmallCq);
  Pair pair;
  pair.flush();
  std::vector<fi_addr_t> peers;
  while (peers.size() < kStopped) {
    peers.push_back(pair.a.insert(stopped.exchange({})));
    Send(pair.a, peers.back(), {}).expect_done();
  }
  stopped.meet();
  stopped.stop();
  const std::string bytes(300, 'x');
  for (const fi_addr_t peer : peers) {
    // Until the peer's buffers are used up, and nothing has moved for a while.
    double last_moved = seconds_now();
    wait_until("the peer to be full", [&] {
      while (fi_tinject(pair.a.ep(), bytes.data(), peer == peers[0] ? bytes.size() : 1, peer, 1) ==
             0) {
        last_moved = seconds_now();
      }
      return seconds_now() - last_moved > 0.5;
    });
  }
  for (const size_t size : kSizeOfEachProtocol) transfer(pair, {.size = size});
  stopped.resume();
  pair.a.endpoint.close();
  stopped.meet();
}

Test(sharing, a_library_that_came_first_keeps_its_events_and_we_take_a_context_of_our_own) {
  CHECK_EQ(share_a_device(true), 3);
}

Test(sharing, a_library_that_comes_later_is_left_its_events) { CHECK_EQ(share_a_device(false), 2); }

Test(sharing, a_private_context_can_be_asked_for) {
  set_setting("FI_LAZYVERBS_PRIVATE_CONTEXT", "1");
  CHECK_EQ(share_a_device(false), 4);
}
