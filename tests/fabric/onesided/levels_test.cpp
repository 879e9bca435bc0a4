// What a completion promises at each level of fi_cq(3).
#include <criterion/criterion.h>

#include "fabric/onesided/support/atomic.hpp"
#include "fabric/onesided/support/pacing.hpp"
#include "fabric/onesided/support/rma.hpp"

using namespace onesided;

namespace {

// Fails if the initiator ever sees the completion before the effect, which the target is given
// no call to catch up on.
void expect_effect_first(Pair& pair, Callback<bool()> has_completed, Callback<bool()> has_effect) {
  const Pause pause(pair.b);
  let_traffic_pass(pair.a);
  wait_until("the completion", [&] {
    if (has_completed()) return true;
    fi_cq_read(pair.b.rx().handle().get(), nullptr, 0);
    return false;
  });
  CHECK(has_effect());
}

void expect_delivery_complete(Pair& pair, Call call, uint64_t flags) {
  pair.flush();
  Region region(pair.b, kRendezvousSize);
  const auto has_landed = [&] { return region.is_as_recorded(); };
  for (const size_t size : kSizeOfEachProtocol) {
    const Note note("size", size);
    const Receive receive(pair.b, {.size = size, .tag = 1});
    const Send send(pair.a, pair.to_b, {.size = size, .tag = 1, .call = call, .flags = flags});
    const std::string bytes = pattern(send.message().seed, size);
    expect_effect_first(
        pair, [&] { return send.has_completed(); }, [&] { return receive.buffer().holds(bytes); });
    receive.expect(send);

    Write(pair.a, pair.to_b, {.pieces = {region.piece(0, size)}, .call = call, .flags = flags})
        .expect_done();
    region.expect();
  }
  const Atomic atomic(pair.a, pair.to_b,
                      {.pieces = {region.piece(0, 8)}, .call = call, .flags = flags}, add(1));
  expect_effect_first(pair, [&] { return atomic.has_completed(); }, has_landed);
  atomic.expect_done();
}

}  // namespace

Test(levels, inject_complete_frees_the_buffer) {
  Pair pair(with_rma());
  Region region(pair.b, kMiB);
  // The first goes while connecting, when nothing can be sent at once.
  for (const size_t size : {kEagerSize, kInlineSize, kRendezvousSize, kMiB}) {
    const Note note("size", size);
    Write write(pair.a, pair.to_b, flagged(region.piece(0, size), FI_INJECT_COMPLETE));
    write.expect_done();
    write.overwrite();
    region.await();
  }
  Atomic sum(pair.a, pair.to_b, flagged(region.piece(0, 8), FI_INJECT_COMPLETE), add(9));
  sum.expect_done();
  sum.overwrite();
  region.await();

  // What returns data has it in place at any level.
  Read(pair.a, pair.to_b, flagged(region.whole(), FI_INJECT_COMPLETE)).expect_done();
  Atomic(pair.a, pair.to_b, flagged(region.piece(0, 8), FI_INJECT_COMPLETE), fetch_add(1))
      .expect_done();
}

Test(levels, transmit_complete_is_the_default_and_outlives_the_initiator) {
  for (const uint64_t flags : {uint64_t{0}, uint64_t{FI_TRANSMIT_COMPLETE}}) {
    const Note note("flags", flags);
    Pair pair(with_rma());
    Region region(pair.b, kMiB);
    Region word(pair.b, 8);
    const Receive receive(pair.b, {.size = kRendezvousSize});
    const Write write(pair.a, pair.to_b, flagged(region.whole(), flags));
    const Atomic sum(pair.a, pair.to_b, flagged(word.whole(), flags), add(1));
    const Send send(pair.a, pair.to_b,
                    {.size = kRendezvousSize, .call = Call::Msg, .flags = flags});
    write.expect_done();
    sum.expect_done();
    send.expect_done();

    const Pause pause(pair.a);
    receive.expect(send.message());
    region.await();
    word.await();
  }
}

Test(levels, delivery_complete_means_in_place_at_the_target) {
  Pair pair(with_rma());
  expect_delivery_complete(pair, Call::Msg, FI_DELIVERY_COMPLETE);
}

// As MPICH sets up its endpoint.
Test(levels, delivery_complete_by_default_needs_no_posted_receive) {
  Pair pair(with_rma({.transmit_flags = FI_DELIVERY_COMPLETE}));
  expect_delivery_complete(pair, Call::Plain, 0);

  std::list<Send> sends;
  for (size_t i = 0; i < 100; ++i) {
    sends.emplace_back(pair.a, pair.to_b, Message{.size = i % 2 == 0 ? i : kEagerSize, .tag = 2});
  }
  for (const Send& send : sends) send.expect_done();
  const Pause pause(pair.a);
  for (const Send& send : sends) {
    Receive(pair.b, {.size = kEagerSize, .tag = 2}).expect(send.message());
  }
}

Test(levels, match_complete_waits_for_the_receive) {
  Pair pair;
  for (const size_t size : {size_t{0}, kInlineSize, kEagerSize, kRendezvousSize}) {
    const Note note("size", size);
    const Send send(pair.a, pair.to_b,
                    {.size = size, .tag = 1, .call = Call::Msg, .flags = FI_MATCH_COMPLETE});
    pair.flush();
    flush(pair.b, pair.to_a, pair.a);
    CHECK(!send.has_completed());
    Receive(pair.b, {.size = size, .tag = 1}).expect(send);
  }
}
