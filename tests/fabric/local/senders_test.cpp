// No sender holds up another: not among many, not when it is stopped, and not when it dies.
#include <criterion/criterion.h>
#include <rdma/fi_tagged.h>
#include <sys/mman.h>
#include <unistd.h>

#include <csignal>

#include "support/peer_process.hpp"
#include "support/ports.hpp"
#include "support/shared_memory.hpp"
#include "support/transfer.hpp"

using namespace support;

namespace {

const Message kTorn{.size = 8000, .tag = 5, .seed = 5};

// Among them one of several records, and a rendezvous.
Message numbered(uint64_t number) {
  constexpr size_t kSizes[] = {kInlineSize, kEagerSize, 30000, 40, kRendezvousSize};
  return {.size = kSizes[number % std::size(kSizes)], .tag = 5, .data = number, .seed = number};
}

void expect_working(Pair& pair) {
  for (const size_t size : kSizeOfEachProtocol) transfer(pair, {.size = size});
}

// The copy into the ring meets a page that it may not read, and the process stops right there.
void stop_in_mid_write(Channel& parent) {
  static const auto kPage = static_cast<size_t>(getpagesize());
  static char* const kMemory = static_cast<char*>(
      mmap(nullptr, 4 * kPage, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  Node node;
  const fi_addr_t peer = node.insert(parent.exchange(node.name()));
  Send(node, peer, numbered(0)).expect_done();
  char* start = kMemory + kPage - (kTorn.size / 2);
  pattern(kTorn.seed, kTorn.size).copy(start, kTorn.size);
  CHECK_EQ(mprotect(kMemory + kPage, kPage, PROT_NONE), 0);
  std::signal(SIGSEGV, [](int /*signal*/) {
    std::raise(SIGSTOP);
    mprotect(kMemory + kPage, kPage, PROT_READ);  // NOLINT(bugprone-signal-handler)
  });
  CHECK_EQ(fi_tinject(node.ep(), start, kTorn.size, peer, 5), 0);
  parent.meet();
}

void outlast_a_torn_write(bool kills) {
  require_shared_memory();
  PeerProcess writer(&stop_in_mid_write);
  Pair pair;
  const fi_addr_t source = pair.b.insert(writer.exchange(pair.b.name()));
  writer.await_stop();
  Receive(pair.b, {.size = kInlineSize, .tag = 5, .source = source}).expect(numbered(0));
  const Receive torn(pair.b, {.size = kTorn.size, .tag = 5, .source = source});
  expect_working(pair);
  CHECK(!torn.has_completed());
  if (kills) {
    writer.kill();
    Send(pair.b, source, {.size = kInlineSize}).expect_error();
    expect_working(pair);
    return torn.cancel();
  }
  writer.resume();
  torn.expect(kTorn);
  writer.meet();
}

}  // namespace

Test(shm_senders, more_than_the_doorbell_has_bits) {
  require_shared_memory();
  constexpr size_t kSenders = 70;
  constexpr uint64_t kEach = 10;
  Node hub;
  std::list<Node> senders(kSenders);
  // Each alone, so that no other's doorbell gets it heard.
  for (int round = 0; round < 2; ++round) {
    for (Node& sender : senders) {
      const Receive receive(hub, {.size = kInlineSize});
      const fi_addr_t source = hub.insert(sender.name());
      const Send send(sender, sender.insert(hub.name()), {.size = kInlineSize});
      CHECK_EQ(receive.expect(send).source, source);
    }
  }

  std::vector<std::list<Send>> sends(kSenders);
  for (uint64_t number = 0; number < kEach; ++number) {
    auto next = sends.begin();
    for (Node& sender : senders) (next++)->emplace_back(sender, 0, numbered(number));
  }
  for (size_t i = 0; i < kSenders * kEach; ++i) {
    const Receive receive(hub, {.size = kRendezvousSize, .tag = 5});
    const Completion received = receive.await();
    CHECK_EQ(-received.error, 0);
    std::list<Send>& waiting = sends.at(received.source);
    CHECK(!waiting.empty());
    const Message& message = waiting.front().message();
    expect_envelope(received, message);
    receive.buffer().expect(pattern(message.seed, message.size));
    waiting.front().expect_done();
    waiting.pop_front();
  }
}

Test(shm_senders, one_stopped_in_mid_write_goes_on_later) { outlast_a_torn_write(false); }
Test(shm_senders, one_killed_in_mid_write_delivers_no_part) { outlast_a_torn_write(true); }

Test(shm_senders, one_stopped_in_mid_stream_loses_nothing) {
  require_shared_memory();
  PeerProcess streamer([](Channel& parent) {
    Node node;
    const fi_addr_t peer = node.insert(parent.exchange(node.name()));
    std::list<Send> window;
    for (uint64_t number = 0;; ++number) {
      window.emplace_back(node, peer, numbered(number));
      if (window.size() < 64) continue;
      window.front().expect_done();
      window.pop_front();
    }
  });
  Pair pair;
  const fi_addr_t source = pair.b.insert(streamer.exchange(pair.b.name()));
  uint64_t number = 0;
  for (uint64_t round = 1; round <= 20; ++round) {
    for (const uint64_t end = number + (7 * round); number < end; ++number) {
      Receive(pair.b, {.size = kRendezvousSize, .tag = 5, .source = source})
          .expect(numbered(number));
    }
    streamer.stop();
    expect_working(pair);
    streamer.resume();
  }
  streamer.kill();
  expect_working(pair);
}

Test(shm_senders, a_stopped_receiver_holds_up_only_its_own_messages) {
  require_shared_memory();
  constexpr uint64_t kCount = 200;
  PeerProcess receiver([](Channel& parent) {
    Node node;
    parent.exchange(node.name());
    for (uint64_t number = 0; number < kCount; ++number) {
      Receive(node, {.size = kRendezvousSize, .tag = 5}).expect(numbered(number));
    }
    parent.meet();
  });
  Pair pair;
  const fi_addr_t destination = pair.a.insert(receiver.exchange(pair.a.name()));
  Send(pair.a, destination, numbered(0)).expect_done();
  receiver.stop();
  std::list<Send> sends;
  while (sends.size() + 1 < kCount)
    sends.emplace_back(pair.a, destination, numbered(sends.size() + 1));
  expect_working(pair);
  CHECK(!sends.back().has_completed());
  receiver.resume();
  for (const Send& send : sends) send.expect_done();
  receiver.meet();
}

// Such a writer clears lines ahead of its records, and pads runs of two lines.
Test(shm_senders, two_that_take_turns_lose_nothing_over_many_laps_of_their_rings) {
  require_shared_memory();
  Pair pair;
  for (int run = 0; run < 60; ++run) {
    for (const size_t size :
         {size_t{8}, size_t{64}, size_t{8}, size_t{100}, size_t{3000}, size_t{20000}}) {
      for (int turn = 0; turn < (size == 8 ? 1 : 3); ++turn) {
        const Send there(pair.a, pair.to_b, {.size = size});
        Receive(pair.b, {.size = size}).expect(there);
        const Send back(pair.b, pair.to_a, {.size = size});
        Receive(pair.a, {.size = size}).expect(back);
      }
    }
  }
}

Test(shm_senders, the_first_send_after_a_peers_death_fails) {
  require_shared_memory();
  const Message messages[] = {{.size = kInlineSize, .call = Call::Inject},
                              {.size = kInlineSize},
                              {.size = kEagerSize, .tag = 1},
                              {.size = kRendezvousSize}};
  std::list<PeerProcess> peers;
  while (peers.size() < std::size(messages)) {
    peers.emplace_back([](Channel& parent) {
      Node node;
      parent.exchange(node.name());
      for (;;) pause();
    });
  }
  Node node;
  const Message* message = messages;
  for (PeerProcess& peer : peers) {
    const fi_addr_t destination = node.insert(peer.exchange(node.name()));
    Send(node, destination, {.size = kInlineSize}).expect_done();
    const Send unmatched(node, destination, {.size = kRendezvousSize});
    peer.kill();
    Send(node, destination, *message++).expect_error();
    unmatched.expect_error();
  }
  wait_until("their memory to be let go", [] { return mapped_segments().empty(); });
}
