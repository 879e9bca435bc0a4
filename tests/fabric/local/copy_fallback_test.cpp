// Copying across processes stops working in the middle of traffic, and the ring takes over.
#include <criterion/criterion.h>
#include <sys/prctl.h>

#include "fabric/local/raw_peer.hpp"
#include "fabric/onesided/support/pacing.hpp"
#include "fabric/onesided/support/rma.hpp"
#include "fabric/scale/confinement.hpp"
#include "support/log_capture.hpp"
#include "support/peer_process.hpp"
#include "support/ports.hpp"

using namespace local;
using namespace onesided;

namespace {

constexpr size_t kCmaSize = 40000;
constexpr size_t kSeveralPieces = (2 * kMiB) + 5;

void start_with_copying() {
  require_shared_memory();
  set_setting("FI_LAZYVERBS_CMA", "1");
}

// The first message is the one whose copy fails, and the others are already behind it.
void send_a_series(Node& from, fi_addr_t there, Node& to, size_t first, Arrival arrival) {
  const size_t sizes[] = {first, kInlineSize, kCmaSize, kEagerSize, kRendezvousSize, kInlineSize};
  std::list<Receive> receives;
  const auto post_receives = [&] {
    for (const size_t size : sizes) receives.emplace_back(to, Wanted{.size = size, .tag = 1});
  };
  if (arrival == Arrival::Expected) post_receives();
  std::list<Send> sends;
  {
    const Pause pause(to);
    for (const size_t size : sizes)
      sends.emplace_back(from, there, Message{.size = size, .tag = 1});
  }
  flush(from, there, to);
  if (arrival == Arrival::Unexpected) post_receives();
  expect_in_order(receives, sends);
}

// A connection gives up copying at its first failure, so each case needs one of its own.
std::list<Pair> pairs_whose_copies_will_fail(size_t count) {
  start_with_copying();
  std::list<Pair> pairs;
  while (pairs.size() < count) transfer(pairs.emplace_back(with_rma()), {.size = kCmaSize});
  scale::filter_copying(SECCOMP_RET_ERRNO | EPERM);
  return pairs;
}

}  // namespace

Test(shm_copy_fallback, a_sender_may_make_itself_private_at_any_time) {
  start_with_copying();
  const Message series[] = {
      {.size = kCmaSize, .seed = 1}, {.size = 8, .seed = 2}, {.size = kMiB, .seed = 3}};
  PeerProcess sender([&](Channel& parent) {
    Node node;
    const fi_addr_t there = node.insert(parent.exchange(node.name()));
    for (const int is_dumpable : {1, 0}) {
      CHECK_EQ(prctl(PR_SET_DUMPABLE, is_dumpable), 0);
      std::list<Send> sends;
      for (const Message& message : series) sends.emplace_back(node, there, message);
      for (const Send& send : sends) send.expect_done();
    }
    // For LeakSanitizer.
    CHECK_EQ(prctl(PR_SET_DUMPABLE, 1), 0);
  });
  capture_log();
  Node node;
  sender.exchange(node.name());
  for (int round = 0; round < 2; ++round) {
    for (const Message& message : series) Receive(node, {.size = message.size}).expect(message);
  }
  sender.join();
  CHECK(take_log().find("copied twice") != std::string::npos);
}

Test(shm_copy_fallback, messages_keep_their_order) {
  std::list<Pair> pairs = pairs_whose_copies_will_fail(6);
  for (const size_t first : {kCmaSize, kRendezvousSize, kSeveralPieces}) {
    for (const Arrival arrival : kBothArrivals) {
      const Note note("first size", first);
      Pair& pair = pairs.front();
      send_a_series(pair.a, pair.to_b, pair.b, first, arrival);
      pairs.pop_front();
    }
  }
}

Test(shm_copy_fallback, what_follows_a_write_or_a_read_stays_behind_it) {
  std::list<Pair> pairs = pairs_whose_copies_will_fail(2);
  for (Pair& pair : pairs) {
    Region region(pair.b, kSeveralPieces);
    if (&pair == &pairs.back()) {
      const Read whole(pair.a, pair.to_b, region.whole());
      Read(pair.a, pair.to_b, region.piece(0, kCmaSize)).expect_done();
      whole.expect_done();
    }
    const Write large(pair.a, pair.to_b, region.piece(0, kMiB));
    const Write small(pair.a, pair.to_b, region.piece(kMiB - 8, 8));
    const Read read(pair.a, pair.to_b, region.piece(kMiB - 64, 64));
    pair.flush();
    region.expect();
    for (const Write* write : {&large, &small}) write->expect_done();
    read.expect_done();
  }
}

Test(shm_copy_fallback, both_sides_may_need_it_at_once) {
  std::list<Pair> pairs = pairs_whose_copies_will_fail(1);
  Pair& pair = pairs.front();
  Region at_a(pair.a, kMiB);
  Region at_b(pair.b, kMiB);
  const Write there(pair.a, pair.to_b, at_b.whole());
  const Write back(pair.b, pair.to_a, at_a.whole());
  send_a_series(pair.b, pair.to_a, pair.a, kCmaSize, Arrival::Expected);
  for (const Write* write : {&there, &back}) write->expect_done();
  for (const Region* region : {&at_a, &at_b}) region->expect();
}

Test(shm_copy_fallback, a_region_that_closes_meanwhile_fails_the_write) {
  std::list<Pair> pairs = pairs_whose_copies_will_fail(1);
  Pair& pair = pairs.front();
  Region region(pair.b, kMiB);
  const Write write(pair.a, pair.to_b, Piece{region.whole().remote});
  pair.b.tx().poll();
  region.close();
  const std::string at_closing = region.load(0, kMiB);
  CHECK_EQ(write.await(), FI_EACCES);
  CHECK(region.load(0, kMiB) == at_closing);
}

Test(shm_copy_fallback, a_peer_gets_only_what_it_was_given) {
  start_with_copying();
  Node node(with_rma());
  Region unreadable(node, 8, FI_REMOTE_WRITE);
  RawPeer peer(node);
  peer.own_ctl().can_cma = 1;
  const Send send(node, peer.index(), {.size = kCmaSize, .tag = 1});
  uint64_t address = 0;
  peer.take(Record::ServedPacket).copy(reinterpret_cast<char*>(&address), sizeof address, 16);
  const auto ask_for = [&](const RmaRecord& request, Record kind = Record::CopyRequest) {
    peer.put(kind, pack(request));
    return peer.take(Record::CopyData);
  };
  CHECK(ask_for({address, 0, 100}) == pattern(send.message().seed, kCmaSize).substr(0, 100));
  CHECK_EQ(ask_for({address - 1, 0, 8}), "");
  CHECK_EQ(ask_for({address + kCmaSize - 7, 0, 8}), "");
  const fi_rma_iov remote = unreadable.whole().remote;
  for (const Record kind : {Record::CopyRequest, Record::RegionCopyRequest})
    CHECK_EQ(ask_for({remote.addr, remote.key, 8}, kind), "");
  // No key stands for the bytes of a message.
  CHECK_EQ(ask_for({address, 0, 100}, Record::RegionCopyRequest), "");
  peer.put(Record::Served, pack(uint32_t{1}));
  send.expect_done();
  CHECK_EQ(ask_for({address, 0, 100}), "");
}
