// Messages that nobody receives: past the cap, they wait at their sender.
#include <criterion/criterion.h>
#include <rdma/fi_tagged.h>
#include <unistd.h>
#include <deque>

#include "faults/support/audit.hpp"
#include "faults/wrapper/control.hpp"
#include "support/peer_process.hpp"
#include "support/ports.hpp"
#include "support/transfer.hpp"
#include "support/user.hpp"

using namespace faults;

Test(floods, small_messages_from_many_peers_take_the_limit_and_little_more) {
  constexpr size_t kPeers = 4;
  constexpr uint64_t kEach = 16000;
  set_setting("FI_LAZYVERBS_UNEXPECTED_LIMIT", "1M");
  PeerProcess flooders([](Channel& parent) {
    require_unlimited_locked_memory();
    const Address name = parent.exchange({});
    std::deque<Node> nodes(kPeers);
    for (Node& node : nodes) {
      const fi_addr_t receiver = node.insert(name);
      Send(node, receiver, {.tag = 2}).expect_done();
      for (uint64_t i = 0; i < (is_testing_shared_memory() ? kEach : kEach / 8); ++i) {
        CHECK_EQ(retry_while_busy([&] { return fi_tinject(node.ep(), &i, sizeof i, receiver, 1); }),
                 0);
      }
      Send(node, receiver, {.tag = 3}).expect_done();
    }
    parent.meet();
    // They would otherwise wait for it to take them all.
    _exit(EXIT_SUCCESS);
  });
  const Audit audit;
  {
    Node receiver({.port = 1});
    const size_t heap_before = wrapper::held_heap_bytes();
    flooders.exchange(receiver.name());
    for (size_t peer = 0; peer < kPeers; ++peer)
      Receive(receiver, {.tag = 3}).expect(Message{.tag = 3});
    // An endpoint's first four rings are its largest, and two laps of each may be under way.
    const size_t for_each_peer = is_testing_shared_memory() ? 7 * kMiB / 4 : kMiB / 4;
    CHECK_LE(wrapper::held_heap_bytes() - heap_before, kMiB + (kPeers * for_each_peer));
    flooders.meet();
    flooders.join();
  }
  audit.expect_nothing_held();
}

Test(floods, memory_is_capped_and_order_holds) {
  constexpr uint64_t kBurst = 16;
  // A full run leaves the default.
  const size_t cap = is_full_run() ? 32 * kMiB : kMiB;
  const size_t size = is_full_run() ? 60000 : 8000;
  if (!is_full_run()) set_setting("FI_LAZYVERBS_UNEXPECTED_LIMIT", std::to_string(cap));
  const Audit audit;
  {
    Pair pair;
    pair.flush();
    const size_t heap_before = wrapper::held_heap_bytes();
    std::list<Send> sends;
    while (sends.size() * size < 3 * cap) {
      sends.emplace_back(pair.a, pair.to_b, Message{.size = size, .tag = 1});
      if (sends.size() % kBurst == 0) pair.flush();
    }
    transfer(pair, {.size = size, .tag = 2});
    CHECK_LE(wrapper::held_heap_bytes() - heap_before, cap + (cap / 2));
    CHECK(sends.front().has_completed());
    CHECK_LE(pair.a.tx().untaken() * size, cap + (kBurst * size));

    for (const Send& send : sends) Receive(pair.b, {.size = size, .tag = 1}).expect(send);
    // With room again, a send needs no receive.
    pair.flush();
    const Send eager(pair.a, pair.to_b, {.size = size, .tag = 3});
    eager.expect_done();
    Receive(pair.b, {.size = size, .tag = 3}).expect(eager.message());
  }
  audit.expect_nothing_held();
}
