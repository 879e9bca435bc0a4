// The settings for timeouts and retries, as the device reports them of each side's queue pair.
#include <criterion/criterion.h>
#include <infiniband/verbs.h>

#include "faults/wrapper/control.hpp"
#include "support/peer_process.hpp"
#include "support/ports.hpp"
#include "support/transfer.hpp"

using namespace support;

namespace {

struct Retries {
  uint8_t ack_timeout;
  uint8_t count;
  uint8_t rnr_count;
};

constexpr Retries kDefaults{18, 6, 7};
constexpr Retries kChosen{20, 3, 5};

std::atomic<int> inspected = 0;
Retries reported{};

void inspect(ibv_qp* qp) {
  ibv_qp_attr attributes{};
  ibv_qp_init_attr unused{};
  CHECK_EQ(
      ibv_query_qp(qp, &attributes, IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY, &unused),
      0);
  reported = {attributes.timeout, attributes.retry_cnt, attributes.rnr_retry};
  ++inspected;
}

// Each process calls the other once, since the connection manager carries the caller's values.
void call_and_be_called(Channel& other, size_t port, const Retries& expected) {
  wrapper::show_ready_queue_pairs(inspect);
  for (size_t caller = 0; caller < 2; ++caller) {
    const Note note(caller == port ? "as the caller" : "as the callee");
    Node node({.port = port});
    const fi_addr_t peer = node.insert(other.exchange(node.name()));
    if (caller == port) {
      Send(node, peer, {}).expect_done();
    } else {
      Receive(node, {}).expect(Message{});
    }
    CHECK_EQ(inspected.exchange(0), 1);
    CHECK_EQ(reported.ack_timeout, expected.ack_timeout);
    CHECK_EQ(reported.count, expected.count);
    CHECK_EQ(reported.rnr_count, expected.rnr_count);
    other.meet();
  }
}

}  // namespace

Test(retries, each_side_keeps_its_own_settings) {
  require_ib_transport();
  PeerProcess peer([](Channel& test) { call_and_be_called(test, 1, kDefaults); });
  set_setting("FI_LAZYVERBS_ACK_TIMEOUT", std::to_string(kChosen.ack_timeout));
  set_setting("FI_LAZYVERBS_RETRY_COUNT", std::to_string(kChosen.count));
  set_setting("FI_LAZYVERBS_RNR_RETRY_COUNT", std::to_string(kChosen.rnr_count));
  call_and_be_called(peer, 0, kChosen);
}
