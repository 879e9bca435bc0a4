// A sender that polls writes part of a large message itself, and small ones pass between the
// pieces.
#include <criterion/criterion.h>
#include <unistd.h>

#include "fabric/local/raw_peer.hpp"
#include "fabric/scale/confinement.hpp"
#include "support/peer_process.hpp"
#include "support/ports.hpp"
#include "support/transfer.hpp"

using namespace local;
using namespace support;

namespace {

constexpr size_t kSize = 64 * kKiB;

void allow_copying() {
  require_shared_memory();
  set_setting("FI_LAZYVERBS_CMA", "1");
}

// Offers a node to write its bytes at `source`, and gives what it wrote.
std::string ask_to_write(Node& node, RawPeer& peer, uint64_t source, size_t size) {
  std::string into(size, 0);
  FifoCtl& ctl = peer.own_ctl();
  ctl.offer_source = source;
  ctl.offer_targets[0] = {into.data(), size};
  ctl.offer_targets[1] = {&ctl.is_written, 1};
  ctl.is_written = 0;
  ctl.offer_state = -1;
  peer.put(Record::CopyOffered, "");
  const Receive behind(node, {.tag = 9});
  peer.put(Record::Packet, pack(wire::Header{wire::Type::EagerOnly, wire::kTagged, 0, 0, 9}));
  behind.expect(Message{.tag = 9});
  CHECK_EQ(ctl.offer_state.exchange(0), ctl.is_written != 0 ? 0 : -1);
  return ctl.is_written != 0 ? into : "";
}

uint64_t address_of_next_message(RawPeer& peer) {
  return unpack<uint64_t>(peer.take(Record::ServedPacket), sizeof(wire::Header));
}

// Both processes spin, as two ranks do.
void send_every_size(void (*prepare_sender)()) {
  allow_copying();
  std::vector<Message> series;
  for (const size_t size :
       {20 * kKiB, 33 * kKiB, kSize + 1, 256 * kKiB + 1, kMiB - 1, 3 * kMiB + 7}) {
    for (size_t shift = 0; shift < 6; ++shift)
      series.push_back({.size = size, .misalignment = shift});
  }
  PeerProcess sender([&](Channel& parent) {
    prepare_sender();
    Node node;
    const fi_addr_t there = node.insert(parent.exchange(node.name()));
    for (const Message& message : series) {
      const Send send(node, there, message);
      while (!send.has_completed()) node.tx().poll();
      send.expect_done();
    }
  });
  Node node;
  sender.exchange(node.name());
  for (const Message& message : series) {
    const size_t shift = message.misalignment;
    // Whole, in two parts, and cut short.
    Receive(node, {.size = message.size - (shift == 5 ? 1000 : 0),
                   .call = Call::Vector,
                   .cuts = shift == 4 ? std::vector{message.size / 3} : std::vector<size_t>{},
                   .misalignment = 3 * shift})
        .expect(message);
  }
  sender.join();
}

}  // namespace

Test(shm_shared_copy, every_size_arrives_whole) {
  send_every_size([] {});
}

Test(shm_shared_copy, the_receiver_copies_what_a_filtered_sender_cannot_write) {
  send_every_size([] { scale::filter_writing(SECCOMP_RET_ERRNO | EPERM); });
}

Test(shm_shared_copy, is_not_even_tried_when_it_is_off) {
  allow_copying();
  set_setting("FI_LAZYVERBS_SHARED_COPY", "0");
  Node node;
  RawPeer peer(node, true);
  peer.own_ctl().can_cma = 1;
  const Send send(node, peer.index(), {.size = kSize});
  CHECK_EQ(ask_to_write(node, peer, address_of_next_message(peer), kSize), "");
  CHECK_EQ(peer.nodes_ctl().writer.load(), 0);
}

Test(shm_shared_copy, a_sender_writes_only_bytes_that_it_is_sending) {
  allow_copying();
  Node node;
  RawPeer peer(node, true);
  peer.own_ctl().can_cma = 1;
  const Send send(node, peer.index(), {.size = kSize});
  const uint64_t address = address_of_next_message(peer);
  CHECK(ask_to_write(node, peer, address + 5, kSize - 5) ==
        pattern(send.message().seed, kSize).substr(5));
  CHECK_EQ(ask_to_write(node, peer, address + 5, kSize), "");
  CHECK_EQ(ask_to_write(node, peer, address - 1, 100), "");
  peer.put(Record::Served, pack(uint32_t{1}));
  send.expect_done();
  CHECK_EQ(ask_to_write(node, peer, address, 100), "");
}

Test(shm_shared_copy, a_receiver_offers_a_part_and_copies_it_itself_if_nobody_does) {
  allow_copying();
  Node node;
  RawPeer peer(node, true);
  peer.own_ctl().writer = getpid();
  const Message message{.size = kSize};
  const std::string bytes = pattern(message.seed, kSize);
  const Receive receive(node, {.size = kSize});
  peer.put(Record::ServedPacket,
           pack(wire::Header{wire::Type::EagerCma, 0, 0, kSize}, bytes.data()));
  peer.take(Record::CopyOffered);
  receive.expect(message);
  CHECK_EQ(peer.nodes_ctl().offer_state.load(), 0);
}

Test(shm_shared_copy, a_fence_does_not_wait_for_the_peers_stream_to_end) {
  allow_copying();
  Pair pair({.caps = FI_MSG | FI_TAGGED | FI_FENCE});
  pair.flush();
  const Receive large(pair.b, {.size = 32 * kMiB, .tag = 1});
  const Receive small(pair.a, {.size = 8, .tag = 2});
  const Send stream(pair.a, pair.to_b, {.size = 32 * kMiB, .tag = 1});
  const auto take_turns = [&] {
    pair.b.rx().poll();
    pair.a.tx().poll();
  };
  for (int i = 0; i < 3; ++i) take_turns();
  const Send fenced(pair.b, pair.to_a, {.size = 8, .tag = 2, .call = Call::Msg, .flags = FI_FENCE});
  while (!small.has_completed()) take_turns();
  CHECK(!large.has_completed());
  small.expect(fenced);
  large.expect(stream);
}

Test(shm_shared_copy, a_poll_copies_one_piece_so_a_small_message_passes) {
  allow_copying();
  Pair pair;
  pair.flush();
  const Receive large(pair.b, {.size = 16 * kMiB, .tag = 1});
  const Receive small(pair.b, {.size = 8, .tag = 2});
  const Send first(pair.a, pair.to_b, {.size = 16 * kMiB, .tag = 1});
  for (int i = 0; i < 3; ++i) {
    pair.b.rx().poll();
    pair.a.tx().poll();
  }
  const Send second(pair.a, pair.to_b, {.size = 8, .tag = 2, .call = Call::Inject});
  pair.b.rx().poll();
  CHECK(small.has_completed());
  const std::string_view arrived(static_cast<const char*>(large.buffer().start()), 16 * kMiB);
  CHECK(arrived.substr(3 * kMiB, 64) !=
        pattern(first.message().seed, 16 * kMiB).substr(3 * kMiB, 64));
  small.expect(second);
  large.expect(first);
}
