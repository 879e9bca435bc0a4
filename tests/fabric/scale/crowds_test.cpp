// Many peers at once, with and without a cap on connections. LAZYVERBS_FAULTS=full gives the sizes
// their full values.
#include <arpa/inet.h>
#include <criterion/criterion.h>

#include <deque>

#include "faults/support/scale.hpp"
#include "support/kernel_counts.hpp"
#include "support/peer_process.hpp"
#include "support/ports.hpp"
#include "support/transfer.hpp"
#include "support/user.hpp"

using namespace support;
using faults::is_full_run;

namespace {

constexpr size_t kStreamSize = 20000;

void cap_connections(size_t cap) {
  require_device();
  set_setting("FI_LAZYVERBS_MAX_CONNECTIONS", std::to_string(cap));
}

// The endpoints are served in no set order, so patience lasts for as long as any gets on.
void await_in_a_crowd(std::deque<Node>& nodes, Callback<bool()> is_done) {
  const auto completions = [&] {
    size_t count = 0;
    for (Node& node : nodes) count += node.tx().untaken();
    return count;
  };
  while (!is_done()) {
    const size_t before = completions();
    wait_until("any completion", [&] { return completions() != before; });
  }
}

// Each pair's messages have one tag, so that only their order matches them. One of the two
// directions has its receives posted late.
void exchange_all_to_all(std::deque<Node>& nodes) {
  constexpr size_t kSizes[] = {kEagerSize, kInlineSize, kRendezvousSize, kStreamSize, kInlineSize};
  constexpr size_t kEach = 3;
  const size_t count = nodes.size();
  std::list<Send> sends;
  std::list<Receive> receives[2];
  std::vector<const Send*> sent[2];
  const auto each_message = [&](Callback<void(size_t, size_t, size_t)> action) {
    for (size_t nth = 0; nth < kEach; ++nth) {
      for (size_t step = 1; step < count; ++step) {
        for (size_t from = 0; from < count; ++from) {
          const size_t to = (from + step) % count;
          action(from, to, kSizes[(from + (2 * to) + nth) % std::size(kSizes)]);
        }
      }
    }
  };
  const auto post_receives = [&](bool are_late) {
    each_message([&](size_t from, size_t to, size_t size) {
      if ((from < to) != are_late) return;
      receives[are_late].emplace_back(nodes[to], Wanted{.size = size, .tag = 1, .source = from});
    });
  };
  const auto expect_receives = [&](bool are_late) {
    auto send = sent[are_late].begin();
    for (const Receive& receive : receives[are_late]) {
      await_in_a_crowd(nodes, [&] { return (*send)->has_completed(); });
      receive.expect(**send++);
    }
  };
  post_receives(false);
  each_message([&](size_t from, size_t to, size_t size) {
    sent[from < to].push_back(
        &sends.emplace_back(nodes[from], to, Message{.size = size, .tag = 1}));
  });
  expect_receives(false);
  post_receives(true);
  expect_receives(true);
}

// Gives the number of queue pairs that are left.
size_t all_to_all(size_t count) {
  require_unlimited_locked_memory();
  // One emulated async thread makes the connections of all these endpoints.
  if (is_full_run()) set_setting("FI_LAZYVERBS_CONNECT_TIMEOUT", "180");
  std::deque<Node> nodes;
  for (size_t i = 0; i < count; ++i) nodes.emplace_back(NodeOptions{.port = i});
  for (const Node& peer : nodes) {
    for (Node& node : nodes) node.insert(peer.name());
  }
  exchange_all_to_all(nodes);
  return ResourceCounter().count().qps;
}

void all_to_all_within(size_t cap, size_t count) {
  cap_connections(cap);
  CHECK_LE(all_to_all(count), count * cap);
}

Message greeting_of(uint64_t guest) {
  return {.size = guest % 8 == 0 ? kRendezvousSize : kEagerSize, .tag = guest, .seed = guest};
}

// Each guest greets the host, which greets it back.
void visit_in_a_crowd(Channel& parent, uint64_t first, uint64_t count) {
  require_unlimited_locked_memory();
  std::deque<Node> guests;
  guests.emplace_back(NodeOptions{.port = 1});
  while (guests.size() < count) {
    guests.emplace_back(NodeOptions{.port = 1, .sharing = Sharing::Av, .owner = &guests.front()});
  }
  Address host;
  for (const Node& guest : guests) host = parent.exchange(guest.name());
  const fi_addr_t destination = guests.front().insert(host);
  parent.meet();
  {
    std::list<Send> sends;
    std::list<Receive> receives;
    for (uint64_t i = 0; i < count; ++i) {
      const Message message = greeting_of(first + i);
      receives.emplace_back(guests[i], Wanted{.size = message.size, .tag = message.tag});
      sends.emplace_back(guests[i], destination, message);
    }
    expect_in_order(receives, sends);
  }
  parent.meet();
  while (!guests.empty()) guests.pop_back();
}

// Gives the number of queue pairs that the host is left with.
size_t storm(uint64_t processes, uint64_t each) {
  std::list<PeerProcess> crowds;
  for (uint64_t i = 0; i < processes; ++i) {
    crowds.emplace_back([&](Channel& parent) { visit_in_a_crowd(parent, i * each, each); });
  }
  Node host;
  for (PeerProcess& crowd : crowds) {
    for (uint64_t i = 0; i < each; ++i) host.insert(crowd.exchange(host.name()));
  }
  for (PeerProcess& crowd : crowds) crowd.meet();
  std::list<Send> answers;
  for (uint64_t guest = 0; guest < processes * each; ++guest) {
    const Note note("guest", guest);
    const Message message = greeting_of(guest);
    Receive(host, {.size = message.size, .tag = message.tag, .source = guest}).expect(message);
    answers.emplace_back(host, guest, message);
  }
  for (const Send& answer : answers) answer.expect_done();
  const size_t qps = ResourceCounter().count().qps;
  for (PeerProcess& crowd : crowds) crowd.meet();
  return qps;
}

void expect_the_living_to_go_first(uint32_t dead_addresses) {
  require_guest_network();
  Pair pair;
  std::list<Send> doomed;
  for (uint32_t i = 0; i < dead_addresses; ++i) {
    Address unused = pair.b.name();
    unused.v4.sin_addr.s_addr = htonl(ntohl(inet_addr("192.0.2.200")) + i);
    doomed.emplace_back(pair.a, pair.a.insert(unused), Message{.size = kInlineSize});
  }
  transfer(pair, {.size = kRendezvousSize});
  for (const Send& send : doomed) CHECK(!send.has_completed());
  for (const Send& send : doomed) {
    CHECK_EQ(fi_cancel(pair.a.endpoint.fid(), const_cast<void*>(send.context())), 0);
    send.expect_error();
  }
}

}  // namespace

Test(crowds, all_to_all_without_a_cap) {
  require_device();
  const size_t count = is_full_run() ? 32 : 6;
  CHECK_EQ(all_to_all(count), count * (count - 1));
}

Test(crowds, all_to_all_with_a_cap_of_4) { all_to_all_within(4, is_full_run() ? 32 : 8); }
Test(crowds, all_to_all_with_a_cap_of_2) { all_to_all_within(2, is_full_run() ? 12 : 5); }
Test(crowds, all_to_all_with_a_cap_of_1) { all_to_all_within(1, is_full_run() ? 8 : 4); }

Test(crowds, a_storm_of_peers_reaches_one) {
  require_device();
  const uint64_t processes = is_full_run() ? 5 : 2;
  const uint64_t each = is_full_run() ? 50 : 10;
  CHECK_EQ(storm(processes, each), processes * each);
}

Test(crowds, a_storm_of_peers_reaches_one_with_a_cap) {
  cap_connections(4);
  CHECK_LE(is_full_run() ? storm(5, 50) : storm(1, 10), 4);
}

// More of them than are dialled at a time.
Test(crowds, dead_addresses_do_not_hold_up_a_live_one) { expect_the_living_to_go_first(20); }

Test(crowds, a_dead_address_does_not_hold_up_a_live_one_under_a_cap) {
  cap_connections(2);
  expect_the_living_to_go_first(1);
}
