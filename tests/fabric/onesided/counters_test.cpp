// What counters count, when, and how to wait for them.
#include <criterion/criterion.h>

#include "fabric/onesided/support/atomic.hpp"
#include "fabric/onesided/support/counter.hpp"
#include "fabric/onesided/support/pacing.hpp"
#include "fabric/onesided/support/rma.hpp"
#include "support/wait_object.hpp"

using namespace onesided;

namespace {

// As in MPICH, only errors reach the CQ unless an operation asks.
struct CountedPair {
  explicit CountedPair(fi_wait_obj wait = FI_WAIT_NONE)
      : a(with_rma({.bind_flags = FI_SELECTIVE_COMPLETION}), wait),
        b(with_rma({.port = 1, .bind_flags = FI_SELECTIVE_COMPLETION}), wait),
        to_b(a.insert(b.name())),
        to_a(b.insert(a.name())) {}

  CountedNode a, b;
  fi_addr_t to_b, to_a;
};

void sleep_on_descriptor(Node& node, Counter& counter, uint64_t threshold) {
  fid_t object = counter.handle().fid();
  wait_until("the counter", [&] {
    if (counter.value() >= threshold) return true;
    const int status = fi_trywait(node.fabric.get(), &object, 1);
    if (status == -FI_EAGAIN) return false;
    CHECK_EQ(status, 0);
    // The attempt itself may have made the progress.
    if (counter.value() < threshold) CHECK(becomes_readable(object, kPatienceMilliseconds));
    return false;
  });
}

}  // namespace

Test(counters, each_kind_of_operation_counts_once_with_or_without_a_completion) {
  CountedPair pair;
  Region region(pair.b, kMiB);
  uint64_t messages = 0;
  uint64_t writes = 0;
  uint64_t reads = 0;
  for (const Call call : kEveryCall) {
    for (const size_t size : {size_t{0}, kInlineSize, kEagerSize, kMiB}) {
      if (call == Call::Inject && size > kEagerSize) continue;
      const Note kind("call", static_cast<uint64_t>(call));
      const Note note("size", size);
      for (const Tag& tag : kUntaggedAndTagged) {
        const Receive receive(pair.b, {.size = size, .tag = tag});
        const Send send(pair.a, pair.to_b, {.size = size, .tag = tag, .call = call});
        pair.a.sends.expect(++messages);
        pair.b.receives.expect(messages);
        receive.buffer().expect(pattern(send.message().seed, size));
      }
      const Access access{.pieces = {region.piece(0, size)}, .call = call};
      const Write write(pair.a, pair.to_b, access);
      pair.a.writes.expect(++writes);
      if (call == Call::Inject) continue;
      const Read read(pair.a, pair.to_b, access);
      pair.a.reads.expect(++reads);
      read.expect_bytes();
    }
    const Access word{.pieces = {region.piece(0, 8)}, .call = call};
    const Atomic sum(pair.a, pair.to_b, word, add(1));
    pair.a.writes.expect(++writes);
  }
  for (const Update& update : {fetch_add(1), word_update(Family::Compare, FI_CSWAP_NE, 7, 0)}) {
    Atomic(pair.a, pair.to_b, flagged(region.piece(0, 8), FI_COMPLETION), update).expect_done();
    pair.a.reads.expect(++reads);
  }
  const std::vector<Piece> several = {region.piece(0, 9), region.piece(90, kRendezvousSize)};
  Write(pair.a, pair.to_b, {.pieces = several, .call = Call::Msg, .flags = FI_COMPLETION})
      .expect_done();

  pair.a.writes.expect(++writes);
  pair.a.reads.expect(reads);
  pair.a.sends.expect(messages);
  for (const Counter* idle : {&pair.a.receives, &pair.b.sends, &pair.b.writes, &pair.b.reads}) {
    idle->expect(0);
  }
}

// MPICH flushes a window this way.
Test(counters, a_counted_update_is_visible_at_the_target) {
  CountedPair pair;
  Region region(pair.b, 64 * kKiB);
  Region word(pair.b, 8);
  uint64_t issued = 0;
  for (const size_t burst : {size_t{1}, size_t{7}, size_t{1200}}) {
    const Note note("burst", burst);
    for (size_t i = 0; i < burst; ++i, ++issued) {
      const Access access{.pieces = {region.piece(40 * i, 40)}, .call = Call::Inject};
      const Write inject(pair.a, pair.to_b, access);
    }
    {
      // Reading the counter is all the progress that the initiator makes.
      const Pause pause(pair.a);
      pair.a.writes.expect(issued);
      region.expect();
    }

    const Access access{.pieces = {word.whole()}, .call = Call::Inject};
    for (size_t i = 0; i < burst; ++i, ++issued) {
      const Atomic inject(pair.a, pair.to_b, access, add(i + 1));
    }
    pair.a.writes.expect(issued);
    word.expect();
  }

  {
    const Pause pause(pair.b);
    const Atomic inject(pair.a, pair.to_b, {.pieces = {word.whole()}, .call = Call::Inject},
                        add(1));
    let_traffic_pass(pair.a);
    CHECK(pair.a.writes.value() == issued || word.is_as_recorded());
  }
  pair.a.writes.expect(issued + 1);
}

Test(counters, every_wait_object_wakes_at_the_threshold) {
  for (const fi_wait_obj wait : {FI_WAIT_UNSPEC, FI_WAIT_FD, FI_WAIT_YIELD}) {
    const Note note("wait object", wait);
    CountedPair pair(wait);
    Region region(pair.b, kRendezvousSize);
    Region word(pair.b, 8);
    fid_cntr* reads = pair.a.reads.get();
    CHECK_EQ(fi_cntr_wait(reads, 0, 0), 0);
    CHECK_EQ(fi_cntr_wait(reads, 1, 0), -FI_ETIMEDOUT);
    CHECK_EQ(fi_cntr_wait(reads, 1, 10), -FI_ETIMEDOUT);

    // The first wait also has to see the connection through.
    const Background target(pair.b);
    for (uint64_t round = 1; round <= 6; ++round) {
      const Read read(pair.a, pair.to_b, region.whole());
      const Atomic sum(pair.a, pair.to_b, word.whole(), fetch_add(1));
      const Pause pause(pair.a);
      if (wait == FI_WAIT_FD && round % 2 == 0) {
        sleep_on_descriptor(pair.a, pair.a.reads, 2 * round);
      } else {
        CHECK_EQ(fi_cntr_wait(reads, 2 * round, round == 3 ? -1 : kPatienceMilliseconds), 0);
      }
      CHECK_EQ(fi_cntr_read(reads), 2 * round);
      read.expect_bytes();
    }
  }
}

Test(counters, errors_count_apart_and_end_a_wait) {
  CountedPair pair(FI_WAIT_UNSPEC);
  const Wanted too_short{.size = 1, .call = Call::Msg, .flags = FI_COMPLETION};
  const Send send(pair.a, pair.to_b, {.size = 8});
  Receive(pair.b, too_short).expect(send.message());
  Receive(pair.b, too_short).cancel();
  pair.a.sends.expect(1);
  pair.b.receives.expect(0, 2);

  Region region(pair.b, 8, FI_REMOTE_READ);
  const Piece forbidden{region.whole().remote};
  const Atomic refused(pair.a, pair.to_b, forbidden, fetch_add(1));
  {
    const Background target(pair.b);
    CHECK_EQ(fi_cntr_wait(pair.a.reads.get(), 1, kPatienceMilliseconds), -FI_EAVAIL);
  }
  CHECK_EQ(refused.await(), FI_EACCES);
  const Write inject(pair.a, pair.to_b, {.pieces = {forbidden}, .call = Call::Inject});
  CHECK_EQ(inject.await(), FI_EACCES);
  pair.a.writes.expect(0, 1);
  const Read allowed(pair.a, pair.to_b, region.whole());
  pair.a.reads.expect(1, 1);

  // The application may keep its own accounts in a counter.
  Counter& counter = pair.a.reads;
  CHECK_EQ(fi_cntr_add(counter.get(), 10), 0);
  CHECK_EQ(fi_cntr_adderr(counter.get(), 20), 0);
  counter.expect(11, 21);
  CHECK_EQ(fi_cntr_set(counter.get(), 3), 0);
  CHECK_EQ(fi_cntr_seterr(counter.get(), 0), 0);
  CHECK_EQ(counter.handle().try_close(), -FI_EBUSY);
  const Read again(pair.a, pair.to_b, region.whole());
  counter.expect(4);
}
