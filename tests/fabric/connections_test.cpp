// Connections come about on demand, whatever the two applications are doing.
#include <criterion/criterion.h>

#include "support/kernel_counts.hpp"
#include "support/peer_process.hpp"
#include "support/transfer.hpp"

using namespace support;

namespace {

Message numbered(uint64_t number, Call call = Call::Plain) {
  return {.size = 40, .tag = 1, .data = number, .call = call, .seed = number};
}

void inject_numbered(Node& node, fi_addr_t destination, uint64_t count) {
  for (uint64_t i = 0; i < count; ++i)
    const Send inject(node, destination, numbered(i, Call::Inject));
}

void receive_numbered(Node& node, uint64_t count) {
  for (uint64_t i = 0; i < count; ++i) {
    const Note note("message", i);
    Receive(node, {.size = 40, .tag = 1}).expect(numbered(i));
  }
}

// The loser of a crossing may linger for a moment.
void expect_ends_to_settle_at(size_t expected) {
  ResourceCounter counter;
  Resources held;
  wait_until("the spare connections to go", [&] {
    held = counter.count();
    return held.qps + held.sockets <= expected;
  });
  held.expect_connections(expected);
}

void cross_with(Channel& other, size_t port) {
  Node node({.port = port});
  const fi_addr_t peer = node.insert(other.exchange(node.name()));
  other.meet();
  inject_numbered(node, peer, 10);
  receive_numbered(node, 10);
  expect_ends_to_settle_at(1);
  other.meet();
}

}  // namespace

Test(connections, crossed_between_processes_settle_on_one) {
  PeerProcess peer([](Channel& parent) { cross_with(parent, 1); });
  cross_with(peer, 0);
}

Test(connections, crossed_among_many_settle_on_one_for_each_pair) {
  constexpr size_t kNodes = 4;
  constexpr uint64_t kEach = 3;
  // Two on each device, so that some pairs differ only in their ports.
  std::list<Node> nodes;
  for (size_t i = 0; i < kNodes; ++i) nodes.emplace_back(NodeOptions{.port = i / 2});
  std::vector<Node*> by_address;
  for (Node& peer : nodes) {
    for (Node& node : nodes) CHECK_EQ(node.insert(peer.name()), by_address.size());
    by_address.push_back(&peer);
  }

  const auto each_pair = [&](Callback<void(fi_addr_t, fi_addr_t)> action) {
    for (fi_addr_t low = 0; low < kNodes; ++low) {
      for (fi_addr_t high = low + 1; high < kNodes; ++high) {
        action(low, high);
        action(high, low);
      }
    }
  };
  // The second round shows that the connection which remains is a working one.
  for (int round = 0; round < 2; ++round) {
    each_pair([&](fi_addr_t from, fi_addr_t to) { inject_numbered(*by_address[from], to, kEach); });
    each_pair([&](fi_addr_t from, fi_addr_t to) {
      for (uint64_t i = 0; i < kEach; ++i) {
        Receive(*by_address[to], {.size = 40, .tag = 1, .source = from}).expect(numbered(i));
      }
    });
    expect_ends_to_settle_at(kNodes * (kNodes - 1));
  }
}

Test(connections, a_peer_that_makes_no_call_still_accepts) {
  PeerProcess peer([](Channel& parent) {
    Node node({.port = 1});
    node.set_polling(Polling::Paused);
    parent.exchange(node.name());
    parent.meet();
    node.set_polling(Polling::Read);
    receive_numbered(node, 2);
    parent.meet();
  });
  Node node;
  const fi_addr_t destination = node.insert(peer.exchange(node.name()));
  Send(node, destination, numbered(0)).expect_done();
  // Only the peer's device can grant this one.
  Message transmitted = numbered(1, Call::Msg);
  transmitted.flags = FI_TRANSMIT_COMPLETE;
  Send(node, destination, transmitted).expect_done();
  peer.meet();
  peer.meet();
}

Test(connections, an_inject_arrives_without_another_call) {
  // The first round has to wait for the connection.
  constexpr uint64_t kCounts[] = {3, 1};
  PeerProcess peer([&](Channel& parent) {
    Node node({.port = 1});
    node.set_polling(Polling::Paused);
    const fi_addr_t destination = node.insert(parent.exchange(node.name()));
    for (const uint64_t count : kCounts) {
      inject_numbered(node, destination, count);
      parent.meet();
    }
  });
  Node node;
  peer.exchange(node.name());
  for (const uint64_t count : kCounts) {
    receive_numbered(node, count);
    peer.meet();
  }
}

Test(connections, injects_survive_their_senders_close_and_exit) {
  const auto inject_and_leave = [](Channel& parent, uint64_t count) {
    Node node({.port = 1});
    inject_numbered(node, node.insert(parent.exchange(node.name())), count);
  };
  PeerProcess brief([&](Channel& parent) { inject_and_leave(parent, 3); });
  PeerProcess talkative([&](Channel& parent) { inject_and_leave(parent, 500); });

  // This one has gone before the receiver first polls.
  Node node;
  node.set_polling(Polling::Paused);
  brief.exchange(node.name());
  brief.join();
  node.set_polling(Polling::Read);
  receive_numbered(node, 3);

  // This one closes with more queued than the device takes at once.
  talkative.exchange(node.name());
  talkative.join();
  receive_numbered(node, 500);
}
