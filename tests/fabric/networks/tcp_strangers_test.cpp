// Anyone can call an endpoint's TCP listener.
#include <criterion/criterion.h>

#include <list>

#include "fabric/networks/raw_call.hpp"
#include "support/files.hpp"
#include "support/kernel_counts.hpp"
#include "support/ports.hpp"
#include "support/transfer.hpp"

using namespace networks;
using namespace support;

namespace {

constexpr uint8_t kRefusedForVersion = 1;
constexpr uint8_t kRefusedForKey = 6;

Msg answer_to(const Node& node, const Msg& request, Where where = Where::current()) {
  const std::optional<Msg> answer = call(node.name(), request.bytes());
  if (!answer) fail("it hung up without an answer", where);
  return *answer;
}

void expect_still_serving(Node& node) {
  Node peer({.port = 1});
  flush(peer, peer.insert(node.name()), node);
}

}  // namespace

Test(tcp_strangers, a_bad_key_or_version_is_refused_before_a_device_is_opened) {
  use_tcp_wireup();
  set_setting("FI_LAZYVERBS_AUTH_KEY", "ours");
  Node node;
  Msg request = good_request();
  CHECK_EQ(answer_to(node, request).refusal, kRefusedForKey);
  request.wire_version = 4;
  const Msg for_version = answer_to(node, request);
  CHECK(for_version.kind == Kind::Reject);
  CHECK_EQ(for_version.refusal, kRefusedForVersion);
  CHECK_EQ(for_version.wire_version, 5);
  request.version = 2;
  CHECK_EQ(answer_to(node, request).version, 1);
  CHECK_EQ(open_contexts(), 0);
  expect_still_serving(node);
}

Test(tcp_strangers, garbage_is_cut_off_and_opens_nothing) {
  use_tcp_wireup();
  Node node;
  using Spoil = void (*)(Msg&);
  for (const Spoil spoil : std::initializer_list<Spoil>{
           [](Msg& msg) { msg.magic[0] = 'G'; }, [](Msg& msg) { msg.kind = Kind{0}; },
           [](Msg& msg) { msg.kind = Kind::Reply; }, [](Msg& msg) { msg.kind = Kind::Disconnect; },
           [](Msg& msg) { msg.data_size = 57; }, [](Msg& msg) { msg.key = 3; },
           [](Msg& msg) { msg.qp_number = 1; }, [](Msg& msg) { msg.mtu = 6; }}) {
    Msg msg = good_request();
    spoil(msg);
    CHECK(!call(node.name(), msg.bytes()));
  }
  CHECK(!call(node.name(), "G"));
  CHECK(!call(node.name(), pattern(1, 4000)));
  Msg from_elsewhere = good_request();
  from_elsewhere.ip[15] ^= 0x80U;
  CHECK(answer_to(node, from_elsewhere).kind == Kind::Translated);
  CHECK_EQ(open_contexts(), 0);
  CHECK_EQ(count_tcp_sockets(), 1);
  expect_still_serving(node);
}

Test(tcp_strangers, idle_and_slow_callers_are_few_and_brief_and_hold_up_no_peer) {
  constexpr size_t kCallers = 200;
  constexpr size_t kMostSlow = 33;
  use_tcp_wireup();
  Node node;
  std::list<RawSocket> idle;
  std::list<RawSocket> slow;
  while (slow.size() < kCallers) {
    idle.emplace_back(node.name());
    slow.emplace_back(node.name()).send(good_request().bytes().substr(0, 1 + slow.size() % 130));
    // One more may be on its way in.
    CHECK_LE(count_tcp_sockets(), idle.size() + slow.size() + 1 + kMostSlow + 2);
  }
  expect_still_serving(node);
  for (const std::list<RawSocket>* callers : {&slow, &idle}) {
    wait_until("all to be cut off",
               [&] { return std::ranges::all_of(*callers, &RawSocket::is_cut_off); });
  }
}

Test(tcp_strangers, a_request_may_come_in_pieces_and_its_socket_ends_with_the_reply) {
  use_tcp_wireup();
  Node node;
  const std::string request = good_request().bytes();
  const RawSocket caller(node.name());
  caller.send(request.substr(0, 3));
  wait_until("the call to be taken", [] { return count_tcp_sockets() == 3; });
  caller.send(request.substr(3));
  CHECK(caller.receive().value_or(Msg()).kind == Kind::Reply);
  CHECK(!caller.receive());

  // Only its own key ends the connection.
  ResourceCounter counter;
  CHECK(!call(node.name(), Msg{.kind = Kind::Disconnect, .key = 2}.bytes()));
  CHECK_EQ(counter.count().qps, 1);
  CHECK(!call(node.name(), Msg{.kind = Kind::Disconnect, .key = 3}.bytes()));
  const double start = seconds_now();
  wait_until("the queue pair to go", [&] { return counter.count().qps == 0; });
  // Sooner than the 20 s after which it would go in any case.
  CHECK(seconds_now() - start < 15);
}

Test(tcp_strangers, a_request_from_another_kind_of_network_is_told_so) {
  use_tcp_wireup();
  Node node;
  Msg request = good_request();
  request.partition_key = 0x8123;
  CHECK(answer_to(node, request).kind == Kind::NoPath);
  request = good_request();
  request.attempt = 2;
  // InfiniBand, unless this is.
  request.gid_type = read_file("/sys/class/infiniband/" + test_port(0).device +
                               "/ports/1/link_layer") == "Ethernet"
                         ? 0
                         : 2;
  CHECK(answer_to(node, request).kind == Kind::NoPath);
  expect_still_serving(node);
}
