// What iWARP needs credits and confirmations for. It holds on every other network too.
#include <criterion/criterion.h>
#include <unistd.h>

#include <list>

#include "fabric/onesided/support/rma.hpp"
#include "support/peer_process.hpp"
#include "support/ports.hpp"

using namespace onesided;

namespace {

constexpr uint64_t kFlood = 5000;

Message numbered(uint64_t number) { return {.size = kInlineSize, .seed = number}; }

void flood(Node& node, fi_addr_t peer, std::list<Send>& sends) {
  constexpr size_t kWindow = 500;
  for (uint64_t i = 0; i < kFlood; ++i) {
    sends.emplace_back(node, peer, numbered(i));
    if (sends.size() <= kWindow) continue;
    sends.front().expect_done();
    sends.pop_front();
  }
}

void finish(std::list<Send>& sends) {
  for (; !sends.empty(); sends.pop_front()) sends.front().expect_done();
}

void take_flood(Node& node) {
  for (uint64_t i = 0; i < kFlood; ++i) Receive(node, {.size = kInlineSize}).expect(numbered(i));
}

}  // namespace

Test(credits, five_thousand_small_sends_reach_a_rank_that_sleeps) {
  require_device();
  PeerProcess sleeper([](Channel& parent) {
    Node node({.port = 1});
    node.set_polling(Polling::Paused);
    parent.exchange(node.name());
    parent.meet();
    node.set_polling(Polling::Read);
    take_flood(node);
  });
  Node node;
  std::list<Send> sends;
  flood(node, node.insert(sleeper.exchange({})), sends);
  finish(sends);
  sleeper.meet();
  sleeper.join();
}

Test(credits, sends_to_a_stopped_rank_wait_and_none_completes_before_it_has_a_buffer) {
  constexpr uint64_t kMostSends = 1000;
  require_device();
  PeerProcess receiver([](Channel& parent) {
    Node node({.port = 1});
    parent.exchange(node.name());
    Receive(node, {.size = kInlineSize}).expect(numbered(0));
    for (uint64_t left = parent.trade(uint64_t{0}); left != 0; --left)
      Receive(node, {}).expect(Message{});
  });
  Node node;
  const fi_addr_t peer = node.insert(receiver.exchange({}));
  Send(node, peer, numbered(0)).expect_done();
  receiver.stop();
  uint64_t posted = 0;
  const double end = seconds_now() + 1;
  wait_until("a second", [&] {
    while (posted < kMostSends && fi_send(node.ep(), nullptr, 0, nullptr, peer, &node) == 0)
      ++posted;
    return seconds_now() > end;
  });
  CHECK_LE(node.tx().untaken(), is_testing_iwarp() ? 12 : 256);
  receiver.resume();
  receiver.trade(posted);
  for (; posted != 0; --posted) node.tx().expect_done(&node, FI_SEND | FI_MSG);
  receiver.join();
}

Test(credits, the_last_send_succeeds_though_its_receiver_closes_at_once) {
  constexpr int kRounds = 8;
  require_device();
  PeerProcess receiver([](Channel& parent) {
    for (int i = 0; i < kRounds; ++i) {
      {
        Node node({.port = 1});
        parent.exchange(node.name());
        for (const uint64_t number : {0U, 1U})
          Receive(node, {.size = kInlineSize}).expect(numbered(number));
      }
      parent.meet();
    }
  });
  Node node;
  for (int i = 0; i < kRounds; ++i) {
    const fi_addr_t peer = node.insert(receiver.exchange({}));
    Send(node, peer, numbered(0)).expect_done();
    node.set_polling(Polling::Paused);
    const Send last(node, peer, numbered(1));
    receiver.meet();
    node.set_polling(Polling::Read);
    last.expect_done();
  }
  receiver.join();
}

Test(credits, a_write_is_in_place_when_it_completes_and_follows_a_long_read) {
  require_device();
  Pair pair(with_rma());
  Region source(pair.b, 2 * kMiB);
  Region target(pair.b, kEagerSize);
  pair.flush();
  pair.b.set_polling(Polling::Paused);
  for (int i = 0; i < 5; ++i) {
    const Read read(pair.a, pair.to_b, source.whole());
    Write(pair.a, pair.to_b, target.whole()).expect_done();
    target.expect();
    read.expect_done();
  }
}
