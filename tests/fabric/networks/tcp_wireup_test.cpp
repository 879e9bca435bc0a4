// What the TCP connector promises beyond the other suites, which run over it too.
#include <criterion/criterion.h>

#include <list>
#include <memory>

#include "fabric/networks/raw_call.hpp"
#include "fabric/site/output.hpp"
#include "support/kernel_counts.hpp"
#include "support/log_capture.hpp"
#include "support/peer_process.hpp"
#include "support/ports.hpp"
#include "support/transfer.hpp"

using namespace networks;
using namespace support;
using site::expect_words;

namespace {

const Message kHello{.size = kEagerSize, .seed = 1};

void exchange_every_size(Pair& pair) {
  for (const size_t size : kSizeOfEachProtocol) transfer(pair, {.size = size});
}

void fail_to_reach_the_other_kind(Channel& other, size_t port, const char* words) {
  capture_log(FI_LOG_WARN);
  Node node({.port = port});
  const Send send(node, node.insert(other.exchange(node.name())), kHello);
  CHECK_EQ(node.tx().take(send.context()).error, FI_ECONNREFUSED);
  const std::string log = take_log();

  expect_words(log, words);
  expect_words(log, "the same FI_LAZYVERBS_WIREUP");

  other.meet();
}

// The error of a send to a listener that answers so.
int error_after(const std::string& answer) {
  Node node;
  const RawSocket listener;
  const Send send(node, node.insert(listener.name()), kHello);
  {
    const RawSocket callee = listener.accept();
    CHECK(callee.receive().value_or(Msg{.kind = Kind::Busy}).kind == Kind::Request);
    callee.send(answer);
  }
  return node.tx().take(send.context()).error;
}

}  // namespace

Test(tcp_wireup, the_last_close_gives_the_context_back_and_librdmacm_is_never_used) {
  use_tcp_wireup();
  ResourceCounter counter;
  for (int round = 0; round < 2; ++round) {
    {
      Pair pair;
      CHECK_EQ(open_contexts(), 0);
      exchange_every_size(pair);
      CHECK_EQ(open_contexts(), test_port(0).device == test_port(1).device ? 1 : 2);
      CHECK_EQ(counter.count().cm_ids, 0);
    }
    CHECK_EQ(open_contexts(), 0);
    CHECK_EQ(count_tcp_sockets(), 0);
  }
  counter.count().expect_none();
}

Test(tcp_wireup, no_socket_stays_open_for_a_peer) {
  constexpr size_t kPeers = 6;
  use_tcp_wireup();
  Node root;
  std::list<Node> peers;
  while (peers.size() < kPeers) {
    Node& peer = peers.emplace_back(NodeOptions{.port = 1});
    flush(peer, peer.insert(root.name()), root);
  }
  CHECK_EQ(count_tcp_sockets(), 1 + kPeers);
}

Test(tcp_wireup, a_killed_peer_is_reported_within_the_timeout) {
  constexpr int kTimeout = 8;
  use_tcp_wireup();
  set_setting("FI_LAZYVERBS_CONNECT_TIMEOUT", std::to_string(kTimeout));
  PeerProcess victim([](Channel& parent) {
    Node node({.port = 1});
    parent.exchange(node.name());
    Receive(node, {.size = kHello.size}).expect(kHello);
    parent.meet();
    pause();
  });
  Node node;
  const fi_addr_t peer = node.insert(victim.exchange({}));
  Send(node, peer, kHello).expect_done();
  // It waits for the peer, and has nothing on the wire.
  const Send waiting(node, peer, {.size = kRendezvousSize, .tag = 1});
  Send(node, peer, {.tag = 2}).expect_done();
  victim.meet();
  victim.kill();
  const double start = seconds_now();
  CHECK_EQ(node.tx().take(waiting.context()).error, FI_ETIMEDOUT);
  CHECK(seconds_now() - start < kTimeout);
}

Test(tcp_wireup, a_peer_that_makes_no_call_hears_of_a_close) {
  use_tcp_wireup();
  Node sleeper({.port = 1});
  ResourceCounter counter;
  {
    Node node;
    flush(node, node.insert(sleeper.name()), sleeper);
    sleeper.set_polling(Polling::Paused);
  }
  wait_until("its queue pair to go", [&] { return counter.count().qps == 0; });
}

Test(tcp_wireup, endpoints_with_different_connectors_say_so) {
  require_ib_transport();
  PeerProcess peer([](Channel& parent) {
    set_setting("FI_LAZYVERBS_WIREUP", "rdmacm");
    fail_to_reach_the_other_kind(parent, 1, "if that rank connects by TCP");
  });
  use_tcp_wireup();
  fail_to_reach_the_other_kind(peer, 0, "if that rank connects through librdmacm");
  peer.join();
}

Test(tcp_wireup, the_interface_is_a_setting) {
  require_guest_network();
  use_tcp_wireup();
  set_setting("FI_LAZYVERBS_INTERFACE", "absent0, 192.0.2.2/32");
  const NodeOptions on_second{.port = 1};
  Node a({}, choose_entry(get_info(hints_for({})), {}));
  Node b(on_second, choose_entry(get_info(hints_for({})), on_second));
  CHECK_EQ(a.name().host(), "192.0.2.2");
  CHECK_EQ(b.name().host(), "192.0.2.2");
  flush(a, a.insert(b.name()), b);
  CHECK_EQ(open_contexts(), 2);
}

Test(tcp_wireup, an_interface_that_the_node_lacks_is_named) {
  use_tcp_wireup();
  set_setting("FI_LAZYVERBS_INTERFACE", "absent0");
  capture_log(FI_LOG_WARN);
  CHECK_EQ(get_info_status(make_hints()), -FI_ENODATA);
  expect_words(take_log(), "FI_LAZYVERBS_INTERFACE=absent0 names no interface");
}

Test(tcp_wireup, a_request_is_as_specified_and_a_busy_listener_is_asked_again) {
  use_tcp_wireup();
  set_setting("FI_LAZYVERBS_SERVICE_LEVEL", "5");
  Node node;
  auto listener = std::make_unique<RawSocket>();
  const Send send(node, node.insert(listener->name()), kHello);
  for (int i = 0; i < 2; ++i) {
    const RawSocket callee = listener->accept();
    const Msg request = callee.receive().value_or(Msg{.kind = Kind::Busy});
    CHECK(request.kind == Kind::Request && request.key % 2 == 0);
    CHECK_EQ(request.port, node.name().port());
    CHECK_EQ(request.listening_port, node.name().port());
    CHECK_EQ(request.data_size, 48);
    CHECK_EQ(request.service_level, 5);
    if (i == 1) listener.reset();
    callee.send(Msg{.kind = Kind::Busy, .data_size = 0}.bytes());
  }
  CHECK_EQ(node.tx().take(send.context()).error, FI_ECONNREFUSED);
}

Test(tcp_wireup, each_bad_answer_gives_its_own_error) {
  use_tcp_wireup();
  capture_log(FI_LOG_WARN);
  const auto expect = [](const std::string& answer, int error, const char* words) {
    const Note note(words);
    CHECK_EQ(error_after(answer), error);
    expect_words(take_log(), words);
  };
  expect("SSH-2.0-server\r\n", FI_EREMOTEIO, "is not a lazyverbs RDM endpoint");
  expect(Msg{.kind = Kind::Reply, .mtu = 9}.bytes(), FI_EREMOTEIO, "is not a lazyverbs RDM");
  expect(Msg{.version = 2}.bytes(), FI_ENOPROTOOPT, "run one release");
  expect(Msg{.kind = Kind::NoPath, .data_size = 0}.bytes(), FI_ENETUNREACH, "one RDMA network");
  expect(Msg{.kind = Kind::Translated, .data_size = 0}.bytes(), FI_ENETUNREACH,
         "address translation");
}
