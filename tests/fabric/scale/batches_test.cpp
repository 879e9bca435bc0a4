// FI_MORE changes when requests reach the device, and nothing else.
#include <criterion/criterion.h>

#include "fabric/onesided/support/atomic.hpp"
#include "fabric/onesided/support/pacing.hpp"
#include "fabric/onesided/support/rma.hpp"
#include "support/ports.hpp"
#include "support/random.hpp"

using namespace onesided;

namespace {

Message more(size_t size, uint64_t flags = 0) {
  return {.size = size, .tag = 1, .call = Call::Msg, .flags = FI_MORE | flags};
}

}  // namespace

Test(batches, keep_order_across_sizes_and_peers) {
  constexpr size_t kSizes[] = {0, 8, 8, 8, kInlineSize, 200, 500, kEagerSize, 20000};
  constexpr uint64_t kFlags[] = {0, 0, 0, FI_DELIVERY_COMPLETE, FI_TRANSMIT_COMPLETE};
  Pair pair;
  Node third({.port = 1});
  Node* receivers[] = {&pair.b, &third, &pair.a};
  const fi_addr_t addresses[] = {pair.to_b, pair.a.insert(third.name()),
                                 pair.a.insert(pair.a.name())};
  std::list<Send> sends[3];
  std::list<Receive> receives[3];
  pair.flush();
  Random random(1);
  size_t peer = 0;
  // The first run to one peer is longer than a batch, and than a send queue.
  for (size_t i = 0; i < 300; ++i) {
    if (i > 150 && random.one_in(4)) peer = random.below(3);
    const size_t size = random.one_in(50) ? kRendezvousSize : kSizes[random.below(9)];
    Message message = more(size, kFlags[random.below(5)]);
    if (random.one_in(3)) message.data = i;
    if (size <= kEagerSize && random.one_in(4)) message.flags |= FI_INJECT;
    if (i > 150 && random.one_in(10)) message.flags &= ~FI_MORE;
    sends[peer].emplace_back(pair.a, addresses[peer], message);
  }
  for (peer = 0; peer < 3; ++peer) {
    for (const Send& send : sends[peer]) {
      receives[peer].emplace_back(*receivers[peer], Wanted{.size = send.message().size, .tag = 1});
    }
    expect_in_order(receives[peer], sends[peer]);
  }
}

Test(batches, keep_order_among_writes_reads_atomics_and_sends) {
  Pair pair(with_rma({.order = FI_ORDER_SAS | FI_ORDER_SAW | FI_ORDER_RMA_RAW | FI_ORDER_RMA_WAW}));
  Region region(pair.b, kRendezvousSize);
  Region word(pair.b, 8);
  pair.flush();
  std::list<Write> writes;
  std::list<Atomic> sums;
  for (const size_t size : {kRendezvousSize, kEagerSize, size_t{100}, kInlineSize}) {
    writes.emplace_back(pair.a, pair.to_b, flagged(region.piece(0, size), FI_MORE));
    writes.emplace_back(pair.a, pair.to_b, flagged(region.piece(8, 8), FI_MORE | FI_INJECT));
    sums.emplace_back(pair.a, pair.to_b, flagged(word.whole(), FI_MORE), fetch_add(size));
  }
  const Read small(pair.a, pair.to_b, flagged(region.piece(0, 200), FI_MORE));
  const Read large(pair.a, pair.to_b, flagged(region.whole(), FI_MORE));
  transfer(pair, more(8));
  region.expect();
  for (const Read* read : {&small, &large}) read->expect_done();
  for (const Write& write : writes) write.expect_done();
  for (const Atomic& sum : sums) sum.expect_done();
}

Test(batches, end_with_any_later_operation_or_a_poll) {
  Pair pair(with_rma());
  Node third({.port = 1});
  const fi_addr_t to_third = pair.a.insert(third.name());
  Region region(pair.b, 8);
  pair.flush();
  flush(pair.a, to_third, third);
  // The sender makes no call but `end` until the batch has arrived.
  const auto expect_ended_by = [&](const char* name, Callback<void()> end) {
    const Note note(name);
    std::list<Send> batch;
    {
      const Pause pause(pair.a);
      for (int i = 0; i < 3; ++i) batch.emplace_back(pair.a, pair.to_b, more(8));
      end();
      for (const Send& send : batch) Receive(pair.b, {8, 1}).expect(send.message());
    }
    for (const Send& send : batch) send.expect_done();
  };

  for (const Call call : kEveryCall) {
    for (const bool is_elsewhere : {false, true}) {
      std::list<Send> last;
      expect_ended_by("a send", [&] {
        last.emplace_back(pair.a, is_elsewhere ? to_third : pair.to_b,
                          Message{.size = 8, .call = call});
      });
      Receive(is_elsewhere ? third : pair.b, {.size = 8}).expect(last.front());
    }
    std::list<Write> write;
    expect_ended_by("a write", [&] {
      write.emplace_back(pair.a, pair.to_b, Access{.pieces = {region.whole()}, .call = call});
    });
    write.front().expect_done();
  }
  expect_ended_by("a refused send", [&] {
    const fi_msg message{};
    CHECK_EQ(fi_sendmsg(pair.a.ep(), &message, FI_PEEK), -FI_EBADFLAGS);
  });
  expect_ended_by("a refused inject",
                  [&] { CHECK_EQ(fi_inject(pair.a.ep(), "", kMiB, pair.to_b), -FI_EMSGSIZE); });
  expect_ended_by("a refused write", [&] {
    CHECK_EQ(fi_inject_write(pair.a.ep(), "", kMiB, pair.to_b, 0, 0), -FI_EMSGSIZE);
  });
  expect_ended_by("a poll", [&] { fi_cq_read(pair.a.tx().handle().get(), nullptr, 0); });
}

Test(batches, end_when_the_endpoint_closes) {
  Pair pair({.bind_flags = FI_SELECTIVE_COMPLETION});
  pair.flush();
  const Receive receive(pair.b, {.size = 8, .tag = 1, .call = Call::Msg, .flags = FI_COMPLETION});
  const Send send(pair.a, pair.to_b, more(8, FI_INJECT));
  pair.a.endpoint.close();
  receive.expect(send.message());
}
