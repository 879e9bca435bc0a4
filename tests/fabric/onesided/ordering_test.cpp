// The orders that the endpoint advertises, and FI_FENCE for those that it does not.
#include <criterion/criterion.h>

#include "fabric/onesided/support/atomic.hpp"
#include "fabric/onesided/support/pacing.hpp"
#include "fabric/onesided/support/rma.hpp"
#include "support/ports.hpp"
#include "support/random.hpp"

using namespace onesided;

namespace {

constexpr uint64_t kRmaOrders =
    FI_ORDER_SAS | FI_ORDER_SAW | FI_ORDER_RMA_RAR | FI_ORDER_RMA_RAW | FI_ORDER_RMA_WAW;
constexpr uint64_t kAtomicOrders =
    FI_ORDER_ATOMIC_RAR | FI_ORDER_ATOMIC_RAW | FI_ORDER_ATOMIC_WAR | FI_ORDER_ATOMIC_WAW;

// Descending, since a small operation is the one that might overtake.
constexpr size_t kSizes[] = {kMiB, kRendezvousSize, kEagerSize, kInlineSize};

NodeOptions with_fence() { return with_rma({.caps = FI_MSG | FI_TAGGED | FI_FENCE}); }

}  // namespace

Test(ordering, nothing_more_is_advertised_than_is_tested_here) {
  require_link();
  const Node node(with_rma({.order = kRmaOrders | kAtomicOrders}));
  CHECK_EQ(node.info->tx_attr->msg_order, kRmaOrders | kAtomicOrders);
  // MPICH limits its accumulates to these.
  CHECK_LE(4096, node.info->ep_attr->max_order_raw_size);
  CHECK_LE(4096, node.info->ep_attr->max_order_war_size);
  CHECK_LE(4096, node.info->ep_attr->max_order_waw_size);

  // An adapter may serve a read after a later write.
  for (const uint64_t order : {FI_ORDER_WAR, FI_ORDER_RMA_WAR}) {
    const Info hints = make_hints();
    hints->caps = FI_RMA;
    hints->domain_attr->mr_mode = node.options.mr_mode;
    hints->tx_attr->msg_order = order;
    CHECK_EQ(get_info_status(hints), -FI_ENODATA);
  }
}

Test(ordering, writes_reads_and_sends_follow_earlier_writes) {
  Pair pair(with_rma({.order = kRmaOrders}));
  Region region(pair.b, kMiB);
  // The first round waits for the connection.
  for (uint64_t round = 0; round < 4; ++round) {
    const Note note("round", round);
    std::list<Write> writes;
    for (const size_t size : kSizes) {
      writes.emplace_back(pair.a, pair.to_b, region.piece(kMiB - size, size));
    }
    writes.emplace_back(pair.a, pair.to_b,
                        Access{.pieces = {region.piece(kMiB - 4, 4)}, .call = Call::Inject});
    if (round % 2 == 0) {
      const Read last(pair.a, pair.to_b, region.piece(kMiB - 64, 64));
      Read(pair.a, pair.to_b, region.whole()).expect_done();
      last.expect_done();
    } else {
      pair.flush();
    }
    region.expect();
    for (const Write& write : writes) write.expect_done();
  }
}

Test(ordering, atomics_take_effect_in_the_order_of_posting) {
  Pair pair(with_rma({.order = FI_ORDER_SAS | kAtomicOrders}));
  constexpr size_t kWide = 2048;
  Region region(pair.b, kWide);
  constexpr fi_op kUnlikeOps[] = {FI_SUM, FI_BXOR, FI_PROD, FI_ATOMIC_WRITE};
  Random random(4);
  std::list<Atomic> atomics;
  for (size_t i = 0; i < 600; ++i) {
    const size_t size = random.one_in(8) ? kWide : sizeof(uint64_t);
    Update update{.op = kUnlikeOps[random.below(std::size(kUnlikeOps))],
                  .operands = pattern(fresh_seed(), size)};
    Access access{.pieces = {region.piece(0, size)}};
    const uint64_t kind = random.below(5);
    if (kind == 0) access.call = Call::Inject;
    if (kind == 1) update.family = Family::Fetch;
    if (kind == 2) update = {Family::Fetch, FI_ATOMIC_READ};
    if (kind == 3)
      update = {Family::Compare, FI_CSWAP, FI_UINT64, update.operands, access.recorded()};
    atomics.emplace_back(pair.a, pair.to_b, access, update);
  }
  for (const Atomic& atomic : atomics) atomic.expect_done();
  region.await();
}

// As Chapel asks. A message that nobody receives must not hold them up.
Test(ordering, rma_and_atomics_follow_each_other_on_request) {
  constexpr uint64_t kOrders =
      FI_ORDER_RAR | FI_ORDER_RAW | FI_ORDER_WAW | FI_ORDER_RAS | FI_ORDER_WAS;
  Pair pair(with_rma({.order = FI_ORDER_SAS | kOrders}));
  CHECK_EQ(pair.a.info->tx_attr->msg_order & pair.b.info->rx_attr->msg_order & kOrders, kOrders);
  Region region(pair.b, kMiB);
  const Piece word = region.piece(kMiB - 8, 8);
  const Send unmatched(pair.a, pair.to_b, {.size = kMiB, .tag = 1});
  for (const size_t size : kSizes) {
    const Note note("size", size);
    const Piece tail = region.piece(kMiB - size, size);
    // The target serves no atomic meanwhile, but its adapter would serve RMA.
    pair.b.set_polling(Polling::Paused);
    const Write first(pair.a, pair.to_b, tail);
    const Atomic sum(pair.a, pair.to_b, word, add(3));
    const Write write_after_atomic(pair.a, pair.to_b, region.piece(kMiB - 4, 4));
    const Atomic fetch(pair.a, pair.to_b, word, fetch_add(5));
    const Read read_after_atomic(pair.a, pair.to_b, tail);
    const Atomic last(pair.a, pair.to_b, word, fetch_add(7));
    pair.b.set_polling(Polling::Read);
    for (const Atomic* each : {&sum, &fetch, &last}) each->expect_done();
    for (const Write* each : {&first, &write_after_atomic}) each->expect_done();
    read_after_atomic.expect_done();
    region.expect();
  }
  // Nor does one that the target has yet to confirm.
  pair.b.set_polling(Polling::Paused);
  const Send unconfirmed(pair.a, pair.to_b,
                         {.tag = 2, .call = Call::Msg, .flags = FI_DELIVERY_COMPLETE});
  Write(pair.a, pair.to_b, word).expect_done();
  pair.b.set_polling(Polling::Read);
  Receive(pair.b, {.tag = 2}).expect(unconfirmed);
  Receive(pair.b, {.size = kMiB, .tag = 1}).expect(unmatched);
}

Test(ordering, a_fence_puts_any_operation_after_any_other) {
  Pair pair(with_fence());
  Region region(pair.b, kMiB);
  const Piece word = region.piece(kMiB - 8, 8);
  for (const size_t size : kSizes) {
    const Note note("size", size);
    const Piece tail = region.piece(kMiB - size, size);
    const Read read(pair.a, pair.to_b, tail);
    const Write write_after_read(pair.a, pair.to_b, flagged(tail, FI_FENCE));
    const Atomic atomic_after_write(pair.a, pair.to_b, flagged(word, FI_FENCE), add(3));
    const Read read_after_atomic(pair.a, pair.to_b, flagged(tail, FI_FENCE));
    const Atomic atomic_after_read(pair.a, pair.to_b, flagged(word, FI_FENCE), add(5));
    const Write write_after_atomic(pair.a, pair.to_b, flagged(word, FI_FENCE));
    const Write last(pair.a, pair.to_b, flagged(region.piece(0, 8), FI_FENCE));
    const Message notice{.size = 8, .tag = 1, .call = Call::Msg, .flags = FI_FENCE};
    transfer(pair, notice);
    region.expect();

    for (const Read* each : {&read, &read_after_atomic}) each->expect_done();
    for (const Write* each : {&write_after_read, &write_after_atomic, &last}) each->expect_done();
    for (const Atomic* each : {&atomic_after_write, &atomic_after_read}) each->expect_done();
  }
}

Test(ordering, a_fence_holds_back_all_that_follows_to_that_peer_only) {
  Pair pair(with_fence());
  Region words(pair.b, 8);
  Region region(pair.b, 16);
  const std::string before = region.load(0, 16);
  pair.flush();

  pair.b.set_polling(Polling::Paused);
  const Atomic waiting(pair.a, pair.to_b, words.whole(), fetch_add(1));
  const Write fenced(pair.a, pair.to_b, flagged(region.piece(0, 8), FI_FENCE));
  const Write behind(pair.a, pair.to_b, region.piece(8, 8));
  let_traffic_pass(pair.a);
  const bool is_untouched = region.load(0, 16) == before;
  CHECK(is_untouched || words.is_as_recorded());

  pair.b.set_polling(Polling::Read);
  waiting.expect_done();
  fenced.expect_done();
  behind.expect_done();
  region.await();
}
