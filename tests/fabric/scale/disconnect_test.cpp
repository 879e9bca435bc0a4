// An application cannot tell that a connection was given back and made again, unless its peer stays
// stopped for longer than the timeout.
#include <criterion/criterion.h>

#include <memory>
#include <optional>

#include "fabric/onesided/support/atomic.hpp"
#include "fabric/onesided/support/pacing.hpp"
#include "fabric/onesided/support/rma.hpp"
#include "faults/support/scale.hpp"
#include "support/kernel_counts.hpp"
#include "support/peer_process.hpp"
#include "support/ports.hpp"

using namespace onesided;

namespace {

NodeOptions with_one_connection() {
  require_device();
  set_setting("FI_LAZYVERBS_MAX_CONNECTIONS", "1");
  // So that a modest transfer has many steps to be cut between.
  set_setting("FI_LAZYVERBS_RNDV_CHUNK", "32k");
  return with_rma({.caps = FI_MSG | FI_TAGGED | FI_FENCE | FI_DIRECTED_RECV});
}

// Takes the node's only connection for itself.
class Intruder {
 public:
  explicit Intruder(Node& node) : node_(node), address_(node.insert(intruder_.name())) {}

  void intrude(Where where = Where::current()) { flush(node_, address_, intruder_, where); }

  // The same in two halves.
  void start() { send_ = std::make_unique<Send>(node_, address_, Message{.size = kInlineSize}); }
  void finish() { Receive(intruder_, {.size = kInlineSize}).expect(*send_); }

 private:
  Node& node_;
  Node intruder_;
  fi_addr_t address_;
  std::unique_ptr<Send> send_;
};

// A connected pair, and an intruder at a.
struct Triangle : Pair {
  Triangle() : Pair(with_one_connection()) { flush(); }
  void part(Where where = Where::current()) { intruder.intrude(where); }

  Intruder intruder{a};
};

Message with_flags(size_t size, uint64_t flags) {
  return {.size = size, .tag = 1, .call = Call::Msg, .flags = flags};
}

NodeOptions in_place_of(const Address& name, std::string& port) {
  port = std::to_string(name.port());
  return with_rma({.port = 1, .service = port.c_str()});
}

const Message kOffered{.size = kRendezvousSize, .tag = 1, .seed = 1};
const Message kNotice{.size = kInlineSize, .tag = 2, .seed = 2};

// For a peer process. It holds the offer of stop_with_an_rts(), and returns once it may go on.
void be_stopped(Node& node, Channel& parent) {
  parent.exchange(node.name());
  Receive(node, {.size = kNotice.size, .tag = kNotice.tag}).expect(kNotice);
  parent.meet();
  parent.meet();
}

// Its device still takes a Bye, but nobody answers.
std::unique_ptr<Send> stop_with_an_rts(Node& node, fi_addr_t address, PeerProcess& peer) {
  auto offer = std::make_unique<Send>(node, address, kOffered);
  Send(node, address, kNotice).expect_done();
  peer.meet();
  peer.stop();
  return offer;
}

}  // namespace

Test(disconnect, both_queue_pairs_go_though_the_peer_makes_no_call) {
  Triangle triangle;
  std::list<Send> sends;
  {
    const Pause pause(triangle.b);
    for (const size_t size : kSizeOfEachProtocol) {
      sends.emplace_back(triangle.a, triangle.to_b, Message{.size = size});
    }
    triangle.part();
    ResourceCounter counter;
    wait_until("the peer's queue pair to go", [&] { return counter.count().qps == 2; });
  }
  for (const Send& send : sends) Receive(triangle.b, {.size = send.message().size}).expect(send);
}

Test(disconnect, an_rts_waits_for_its_receive_in_either_direction) {
  Triangle triangle;
  const Send out(triangle.a, triangle.to_b, {.size = kRendezvousSize});
  const Send in(triangle.b, triangle.to_a, {.size = kRendezvousSize});
  triangle.flush();
  flush(triangle.b, triangle.to_a, triangle.a);
  triangle.part();
  CHECK(!out.has_completed() && !in.has_completed());
  Receive(triangle.b, {.size = kRendezvousSize}).expect(out);
  triangle.part();
  Receive(triangle.a, {.size = kRendezvousSize}).expect(in);
}

// The receiver asks for the pieces, so the transfer lasts for as long as it makes no call.
Test(disconnect, a_rendezvous_goes_on_where_it_stopped) {
  if (is_testing_iwarp()) skip("on iWARP the async thread asks for them");
  Triangle triangle;
  const Receive receive(triangle.b, {.size = 4 * kMiB, .tag = 1});
  const Send send(triangle.a, triangle.to_b, {.size = 4 * kMiB, .tag = 1});
  triangle.flush();
  {
    const Pause pause(triangle.b);
    triangle.part();
    CHECK(!send.has_completed());
  }
  triangle.intruder.start();
  receive.expect(send);
  triangle.intruder.finish();
}

Test(disconnect, reads_writes_atomics_and_fences_keep_their_order) {
  Triangle triangle;
  Node& a = triangle.a;
  const fi_addr_t b = triangle.to_b;
  Region region(triangle.b, kMiB);
  const Piece word = region.piece(kMiB - 8, 8);
  // Once while they are under way, and once before they start.
  for (const bool starts_idle : {false, true}) {
    starts_idle ? triangle.part() : triangle.flush();
    const Read read(a, b, region.whole());
    const Write write(a, b, flagged(region.whole(), FI_FENCE));
    const Atomic sum(a, b, flagged(word, FI_FENCE), fetch_add(3));
    const Atomic next_sum(a, b, word, fetch_add(5));
    const Read last_read(a, b, flagged(region.piece(kMiB - 64, 64), FI_FENCE));
    do {
      triangle.part();
    } while (!last_read.has_completed());
    for (const Read* each : {&read, &last_read}) each->expect_done();
    for (const Atomic* each : {&sum, &next_sum}) each->expect_done();
    write.expect_done();
    region.expect();
  }
}

// The peer first sees these as it parts, and so must answer on the next connection.
Test(disconnect, answers_that_are_owed_come_afterwards) {
  Triangle triangle;
  Region word(triangle.b, 8);
  std::list<Send> sends;
  std::list<Receive> receives;
  std::list<Atomic> sums;
  {
    const Pause pause(triangle.b);
    for (const size_t size : {kInlineSize, kEagerSize, 20 * kKiB}) {
      receives.emplace_back(triangle.b, Wanted{.size = size, .tag = 1});
      sends.emplace_back(triangle.a, triangle.to_b, with_flags(size, FI_DELIVERY_COMPLETE));
      sums.emplace_back(triangle.a, triangle.to_b, word.whole(), fetch_add(size));
    }
    triangle.part();
  }
  expect_in_order(receives, sends);
  for (const Atomic& sum : sums) sum.expect_done();
  word.expect();
}

Test(disconnect, a_throttle_stays_until_it_is_lifted) {
  constexpr size_t kSize = 8000;
  set_setting("FI_LAZYVERBS_UNEXPECTED_LIMIT", "64k");
  Triangle triangle;
  std::list<Send> sends;
  const auto send_one = [&]() -> const Send& {
    return sends.emplace_back(triangle.a, triangle.to_b, Message{.size = kSize, .tag = 1});
  };
  for (int i = 0; i < 12; ++i) send_one();
  triangle.flush();
  flush(triangle.b, triangle.to_a, triangle.a);
  triangle.part();
  const Send& kept_back = send_one();
  triangle.flush();
  triangle.part();
  CHECK(!kept_back.has_completed());

  for (const Send& send : sends) Receive(triangle.b, {.size = kSize, .tag = 1}).expect(send);
  triangle.part();
  const Send& eager = send_one();
  eager.expect_done();
  Receive(triangle.b, {.size = kSize, .tag = 1}).expect(eager.message());
}

Test(disconnect, both_sides_leave_at_once) {
  Triangle triangle;
  Intruder at_b(triangle.b);
  for (uint64_t round = 0; round < (faults::is_full_run() ? 60U : 4U); ++round) {
    const Note note("round", round);
    triangle.flush();
    std::list<Send> sends[2];
    const auto send_both_ways = [&] {
      for (const size_t size : {kEagerSize, kInlineSize}) {
        sends[0].emplace_back(triangle.a, triangle.to_b, Message{.size = size, .tag = 1});
        sends[1].emplace_back(triangle.b, triangle.to_a, Message{.size = size, .tag = 1});
      }
    };
    send_both_ways();
    triangle.intruder.start();
    at_b.start();
    send_both_ways();
    triangle.intruder.finish();
    at_b.finish();
    for (const Send& send : sends[0]) Receive(triangle.b, {kEagerSize, 1}).expect(send);
    for (const Send& send : sends[1]) Receive(triangle.a, {kEagerSize, 1}).expect(send);
  }
}

Test(disconnect, a_peer_that_closes_meanwhile_fails_only_what_needs_it) {
  Triangle triangle;
  const Send unmatched(triangle.a, triangle.to_b, {.size = kRendezvousSize});
  const Send whole(triangle.b, triangle.to_a, {.size = kEagerSize, .tag = 1});
  const Send offered(triangle.b, triangle.to_a, {.size = kRendezvousSize, .tag = 2});
  triangle.flush();
  flush(triangle.b, triangle.to_a, triangle.a);
  whole.expect_done();
  triangle.part();
  triangle.b.endpoint.close();

  Receive(triangle.a, {.size = kEagerSize, .tag = 1}).expect(whole.message());
  CHECK(Receive(triangle.a, {.size = kRendezvousSize, .tag = 2}).await().error != 0);
  unmatched.expect_error();
  triangle.part();
}

Test(disconnect, closing_in_the_middle_loses_no_inject) {
  Triangle triangle;
  const Pause pause(triangle.b);
  triangle.intruder.start();
  std::list<Send> sends;
  for (int i = 0; i < 50; ++i) {
    sends.emplace_back(triangle.b, triangle.to_a, Message{.size = 40, .call = Call::Inject});
    poll_all();
  }
  triangle.b.endpoint.close();
  triangle.intruder.finish();
  for (const Send& send : sends) Receive(triangle.a, {.size = 40}).expect(send);
}

Test(disconnect, a_restarted_peer_gets_new_messages_and_none_of_the_old) {
  Triangle triangle;
  const Address name = triangle.b.name();
  std::string port;
  triangle.b.endpoint.close();
  std::optional<Node> peer(in_place_of(name, port));
  // Until then, the old connection could still take a message.
  triangle.part();
  for (const bool peer_speaks_first : {false, true}) {
    const Send unmatched(triangle.a, triangle.to_b, {.size = kRendezvousSize, .tag = 1});
    flush(triangle.a, triangle.to_b, *peer);
    triangle.part();
    peer.emplace(in_place_of(name, port));
    if (peer_speaks_first) flush(*peer, peer->insert(triangle.a.name()), triangle.a);
    const Send fresh(triangle.a, triangle.to_b, {.size = kRendezvousSize, .tag = 1});
    Receive(*peer, {.size = kRendezvousSize, .tag = 1}).expect(fresh);
    unmatched.expect_error();
  }
}

Test(disconnect, a_stopped_peer_is_passed_over_and_parts_when_it_continues) {
  require_device();
  set_setting("FI_LAZYVERBS_MAX_CONNECTIONS", "2");
  // Far beyond the test's patience, so that no slot is freed by giving up.
  set_setting("FI_LAZYVERBS_CONNECT_TIMEOUT", "600");
  PeerProcess stopped([](Channel& parent) {
    Node node({.port = 1});
    be_stopped(node, parent);
    Receive(node, {.size = kOffered.size, .tag = kOffered.tag}).expect(kOffered);
    parent.meet();
  });
  Pair pair;
  const fi_addr_t to_stopped = pair.a.insert(stopped.exchange(pair.a.name()));
  const std::unique_ptr<Send> offer = stop_with_an_rts(pair.a, to_stopped, stopped);
  // An idle connection would go first, however recently it was used.
  const Send other_offer(pair.a, pair.to_b, kOffered);
  pair.flush();

  Intruder intruder(pair.a);
  intruder.intrude();
  // Both ends of the intruder's connection, and ours to the stopped peer until its Bye comes.
  ResourceCounter counter;
  wait_until("b's queue pair to go", [&] { return counter.count().qps == 3; });
  stopped.resume();
  wait_until("the parting to end", [&] { return counter.count().qps == 2; });

  // Both sessions were kept.
  CHECK(!offer->has_completed());
  stopped.meet();
  offer->expect_done();
  Receive(pair.b, {.size = kOffered.size, .tag = kOffered.tag}).expect(other_offer);
  stopped.meet();
}

Test(disconnect, a_stopped_peer_in_the_only_slot_loses_its_session_at_the_timeout) {
  require_device();
  PeerProcess stopped([](Channel& parent) {
    Node node({.port = 1});
    be_stopped(node, parent);
    Receive(node, {.size = kNotice.size, .tag = kNotice.tag}).expect(kNotice);
    CHECK(Receive(node, {.size = kOffered.size, .tag = kOffered.tag}).await().error != 0);
    parent.meet();
  });
  set_setting("FI_LAZYVERBS_CONNECT_TIMEOUT", "6");
  Node node(with_one_connection());
  const fi_addr_t to_stopped = node.insert(stopped.exchange(node.name()));
  const std::unique_ptr<Send> offer = stop_with_an_rts(node, to_stopped, stopped);

  // Its time in line does not count against its own timeout.
  Intruder intruder(node);
  intruder.intrude();
  CHECK_EQ(-node.tx().take(offer->context()).error, -FI_ETIMEDOUT);

  // A new connection carries what is new, and tells the peer that the offer is void.
  stopped.resume();
  stopped.meet();
  Send(node, to_stopped, kNotice).expect_done();
  stopped.meet();
}
