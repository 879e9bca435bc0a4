// Peers that die, and come back.
#include <criterion/criterion.h>
#include <unistd.h>

#include "faults/support/audit.hpp"
#include "faults/support/fork_server.hpp"
#include "faults/support/msg_connection.hpp"
#include "faults/support/round_trip.hpp"
#include "support/ports.hpp"
#include "support/transfer.hpp"

using namespace faults;

namespace {

const Message kArriving[] = {{.size = kInlineSize, .tag = 1, .seed = 1},
                             {.size = kStream.size, .tag = 2, .seed = 2}};

// Returns how many calls the peer makes for one round trip, from accepting the connection on.
uint64_t reach_a_new_peer(ForkServer& fork_server, Target& target, const Protocol& protocol) {
  const EchoProcess peer(fork_server, target.contact.name.port());
  target.contact = peer.contact();
  expect_success(target, protocol);
  return peer.shared().fault.seen;
}

void kill_at(ForkServer& fork_server, Target& target, const Protocol& protocol, uint64_t nth) {
  const Note note("killed at call", nth);
  EchoProcess victim(fork_server, target.contact.name.port(), nth);
  target.contact = victim.contact();
  RoundTrip round_trip(target, protocol);
  const int error = finish(round_trip, [&] { return victim.has_ended(); });
  CHECK(error == 0 || victim.shared().fault.has_struck);
}

// The target's processor has no part in RMA, so only time can choose the moment.
void kill_in_flight(ForkServer& fork_server, Target& target, const Protocol& protocol,
                    uint64_t polls) {
  const Note note("killed after polls", polls);
  EchoProcess victim(fork_server, target.contact.name.port());
  target.contact = victim.contact();
  expect_success(target, kInline);
  RoundTrip round_trip(target, protocol);
  for (uint64_t i = 0; i < polls; ++i) poll_all();
  victim.kill();
  finish(round_trip, [] { return true; });
}

void send_and_linger(SharedState& shared) {
  Node node({.port = 1});
  wait_until("the test's address", [&] { return shared.stage == 1; });
  const fi_addr_t peer = node.insert(shared.contact.name);
  shared.contact.name = node.name();
  for (const Message& message : kArriving) Send(node, peer, message).expect_done();
  const Send offered(node, peer, {.size = kRendezvousSize, .tag = 3});
  Send(node, peer, {.tag = 4}).expect_done();
  for (;;) pause();
}

constexpr size_t kGreetingSize = 1000;

// The first part of an end's memory is sent, and the second received into.
Ticket post_greeting(MsgConnection::End& end, uint64_t direction) {
  const auto call = [&](void* context) {
    fid_ep* ep = end.endpoint.get();
    void* descriptor = fi_mr_desc(end.region.get());
    return direction == FI_SEND
               ? fi_send(ep, end.memory.data(), kGreetingSize, descriptor, 0, context)
               : fi_recv(ep, &end.memory[kGreetingSize], kGreetingSize, descriptor, 0, context);
  };
  Ticket ticket = nullptr;
  end.node.post(ticket, call);
  return ticket;
}

void greet_over_msg(SharedState& shared) {
  FaultNode node({.host = host_of(1), .type = FI_EP_MSG});
  MsgConnection::End end(node);
  pattern(1, kGreetingSize).copy(end.memory.data(), kGreetingSize);
  Owned<fid_pep> listener;
  node.listen(listener, node.info.get());
  size_t size = sizeof shared.contact.name;
  CHECK_EQ(fi_getname(listener.fid(), &shared.contact.name, &size), 0);
  shared.fault.action = wrapper::Action::Kill;
  shared.fault.nth = shared.args.number;
  wrapper::arm(&shared.fault);
  shared.stage = 1;
  end.open(node.events.take(listener.fid()).info.get());
  Ticket receive = post_greeting(end, FI_RECV);
  CHECK_EQ(fi_accept(end.endpoint.get(), nullptr, 0), 0);
  CHECK_EQ(node.events.take(end.endpoint.fid()).type, FI_CONNECTED);
  node.await(receive);
  CHECK(post_greeting(end, FI_SEND) != nullptr);
  for (;;) pause();
}

// With 0 the peer is killed once it has answered. Returns how many calls it made.
uint64_t kill_msg_peer_at(ForkServer& fork_server, FaultNode& node, uint64_t nth) {
  const Note note("killed at call", nth);
  Child victim(fork_server, greet_over_msg, {.number = nth});
  victim.await_stage(1);
  MsgConnection::End end(node);
  end.open(node.info.get());
  Ticket answer = post_greeting(end, FI_RECV);
  CHECK(answer != nullptr && post_greeting(end, FI_RECV) != nullptr);
  CHECK_EQ(fi_connect(end.endpoint.get(), &victim.shared().contact.name, nullptr, 0), 0);
  const bool was_connected = node.events.take(end.endpoint.fid()).error == 0;
  if (was_connected) post_greeting(end, FI_SEND);
  if (node.await(answer).error == 0) {
    CHECK(end.memory.substr(kGreetingSize, kGreetingSize) == pattern(1, kGreetingSize));
  } else {
    CHECK(victim.shared().fault.has_struck);
  }
  victim.kill();
  if (was_connected) CHECK_EQ(node.events.take(end.endpoint.fid()).type, FI_SHUTDOWN);
  wait_until("all operations to end", [&] { return node.completed == node.posted; });
  CHECK(!node.events.try_take(end.endpoint.fid()));
  return victim.shared().fault.seen;
}

}  // namespace

Test(peers, killed_at_any_point_and_restarted_on_the_same_address) {
  ForkServer fork_server;
  const Audit audit;
  uint64_t kills = 0;
  {
    FaultNode node;
    const EchoProcess bystander(fork_server);
    const Target steady(node, bystander.contact());
    Target target(node, EchoProcess(fork_server).contact());
    for (const uint64_t index : choose(std::size(kProtocols), 2)) {
      const Protocol& protocol = kProtocols[index - 1];
      const Note note(protocol.name);
      const auto check_aftermath = [&] {
        expect_failure(target, protocol);
        expect_success(steady, protocol);
        ++kills;
      };
      const uint64_t calls = reach_a_new_peer(fork_server, target, protocol);
      check_aftermath();
      for (const uint64_t nth : choose(calls, 2)) {
        kill_at(fork_server, target, protocol, nth);
        check_aftermath();
      }
      for (const uint64_t polls : choose(6, 1)) {
        kill_in_flight(fork_server, target, protocol, polls);
        check_aftermath();
      }
    }
    CHECK_EQ(node.completed, node.posted);
  }
  report_count("peers killed", kills);
  audit.expect_no_trace();
}

Test(peers, a_msg_peer_killed_at_any_point_gives_one_event_and_ends_all_work) {
  require_device();
  ForkServer fork_server;
  const Audit audit;
  {
    FaultNode node({.type = FI_EP_MSG});
    const std::vector<uint64_t> points = choose(kill_msg_peer_at(fork_server, node, 0), 2);
    for (const uint64_t nth : points) kill_msg_peer_at(fork_server, node, nth);
    report_count("peers killed", points.size() + 1);
  }
  audit.expect_nothing_held();
}

Test(peers, a_restart_that_nothing_has_noticed_is_reached) {
  if (is_testing_tcp_wireup()) skip("no kernel tells the TCP connector of a killed peer");
  ForkServer fork_server;
  FaultNode node;
  Target target(node, EchoProcess(fork_server).contact());
  for (const Protocol& protocol : {kEager, kLargeRma, kRendezvous}) {
    reach_a_new_peer(fork_server, target, protocol);
  }
}

Test(peers, what_had_arrived_outlives_its_sender) {
  ForkServer fork_server;
  Node node;
  Child sender(fork_server, send_and_linger);
  sender.shared().contact.name = node.name();
  sender.shared().stage = 1;
  Receive(node, {.tag = 4}).expect({.tag = 4});
  sender.kill();
  Send(node, node.insert(sender.shared().contact.name), {.size = kRendezvousSize}).expect_error();

  for (const Message& message : kArriving) {
    Receive(node, {.size = message.size, .tag = message.tag}).expect(message);
  }
  CHECK(Receive(node, {.size = kRendezvousSize, .tag = 3}).await().error != 0);
}
