#include <criterion/criterion.h>

#include "fabric/onesided/support/atomic.hpp"
#include "fabric/onesided/support/rma.hpp"
#include "support/ports.hpp"
#include "support/transfer.hpp"
#include "support/user.hpp"

using namespace onesided;

constexpr size_t kBulkSize = 24 * kMiB;
constexpr size_t kCopiedSize = 3 * kMiB;

static void await_first_bytes(const Receive& receive, const Send& send) {
  const std::string start = pattern(send.message().seed, 64);
  const std::string_view arrived(static_cast<char*>(receive.buffer().start()), start.size());
  wait_until("the first bytes", [&] { return arrived == start; });
}

// Only a poll starts more pieces, so this depends on no clock.
Test(overtaking, small_messages_pass_a_large_one_in_both_directions) {
  require_device();
  Pair pair;
  pair.flush();
  const Receive receive(pair.b, {.size = kBulkSize, .tag = 1});
  const Send send(pair.a, pair.to_b, {.size = kBulkSize, .tag = 1});
  await_first_bytes(receive, send);

  const Send back(pair.b, pair.to_a, {.size = kEagerSize, .tag = 2});
  transfer(pair, {.size = kInlineSize, .tag = 2});
  Receive(pair.a, {.size = kEagerSize, .tag = 2}).expect(back);
  CHECK(!receive.has_completed() && !send.has_completed());
  receive.expect(send);
}

// The pieces then go through the few buffers, or the ring, that the others need too.
Test(overtaking, small_operations_pass_a_large_message_that_is_copied) {
  constexpr size_t kPacketSize = 8 << 10;
  set_setting("FI_LAZYVERBS_CMA", "0");
  Pair pair(with_rma());
  Region region(pair.b, kPacketSize);
  Write(pair.a, pair.to_b, region.whole()).expect_done();
  set_soft_limit(RLIMIT_MEMLOCK, 4096);
  const Receive receive(pair.b, {.size = kCopiedSize, .tag = 1});
  const Send send(pair.a, pair.to_b, {.size = kCopiedSize, .tag = 1});
  await_first_bytes(receive, send);
  transfer(pair, {.size = kPacketSize, .tag = 2});
  Write(pair.a, pair.to_b, region.whole()).expect_done();
  Atomic(pair.a, pair.to_b, region.piece(0, 8), fetch_add(1)).expect_done();
  CHECK(!receive.has_completed());
  receive.expect(send);
  region.expect();
}

Test(overtaking, a_message_passes_a_large_read_that_cannot_be_pinned) {
  require_device();
  Pair pair(with_rma());
  pair.flush();
  Region region(pair.b, kCopiedSize);
  Read(pair.a, pair.to_b, region.piece(0, 8)).expect_done();
  set_soft_limit(RLIMIT_MEMLOCK, 4096);
  const Read read(pair.a, pair.to_b, region.whole());
  transfer(pair, {.size = kEagerSize});
  CHECK(!read.has_completed());
  read.expect_done();
}

Test(overtaking, messages_to_any_peer_pass_a_large_write_that_the_processor_serves) {
  require_device();
  Pair pair(with_rma({.waived_order = FI_ORDER_SAW}));
  Node third(pair.b.options);
  const fi_addr_t to_third = pair.a.insert(third.name());
  pair.flush();
  flush(pair.a, to_third, third);
  set_soft_limit(RLIMIT_MEMLOCK, 4096);
  Region region(pair.b, kCopiedSize);
  Write(pair.a, pair.to_b, region.piece(0, 8)).expect_done();
  const Write write(pair.a, pair.to_b, region.whole());
  for (int i = 0; i < 4; ++i) {
    transfer(pair, {.size = kEagerSize});
    Receive(third, {.size = kEagerSize}).expect(Send(pair.a, to_third, {.size = kEagerSize}));
  }
  CHECK(!write.has_completed());
  write.expect_done();
  region.expect();
}

// The pieces that are ahead of the message are few, however long the receiver takes to see it.
Test(overtaking, a_message_passes_a_large_read) {
  Pair pair(with_rma());
  Region region(pair.b, kBulkSize);
  pair.flush();
  const Read read(pair.a, pair.to_b, region.whole());
  const Send send(pair.a, pair.to_b, {.size = kInlineSize});
  send.expect_done();
  CHECK(!read.has_completed());
  Receive(pair.b, {.size = kInlineSize}).expect(send.message());
  read.expect_done();
}

Test(overtaking, a_message_passes_a_large_write_once_that_order_is_waived_and_rma_does_not) {
  Pair pair(with_rma({.waived_order = FI_ORDER_SAW}));
  Region region(pair.b, kBulkSize);
  pair.flush();
  const Write write(pair.a, pair.to_b, region.whole());
  const Write last_word(pair.a, pair.to_b, region.piece(kBulkSize - 8, 8));
  const Read tail(pair.a, pair.to_b, region.piece(kBulkSize - 64, 64));
  const Send send(pair.a, pair.to_b, {.size = kInlineSize});
  send.expect_done();
  CHECK(!write.has_completed());
  Receive(pair.b, {.size = kInlineSize}).expect(send.message());
  tail.expect_done();
  for (const Write* each : {&write, &last_word}) each->expect_done();
  region.expect();
}

Test(overtaking, a_message_follows_a_large_write_that_waits_behind_a_large_read) {
  Pair pair(with_rma());
  Region source(pair.b, kBulkSize);
  Region target(pair.b, kBulkSize);
  pair.flush();
  const Read read(pair.a, pair.to_b, source.whole());
  const Write write(pair.a, pair.to_b, target.whole());
  pair.flush();
  target.expect();
  read.expect_done();
  write.expect_done();
}

Test(overtaking, a_fence_waits_for_a_write_that_stands_aside) {
  Pair pair(with_rma({.caps = FI_MSG | FI_TAGGED | FI_FENCE, .waived_order = FI_ORDER_SAW}));
  Region region(pair.b, kBulkSize);
  pair.flush();
  const Write write(pair.a, pair.to_b, region.whole());
  transfer(pair, {.size = 8, .tag = 1, .call = Call::Msg, .flags = FI_FENCE});
  region.expect();
  write.expect_done();
}

// All of them wait for the connection, and there are many times what its send queue holds.
Test(overtaking, a_stream_of_messages_does_not_starve_the_read_that_it_passes) {
  require_device();
  Pair pair(with_rma());
  Region region(pair.b, 6 * kMiB);
  const Read read(pair.a, pair.to_b, region.whole());
  for (int i = 0; i < 8000; ++i) {
    CHECK_EQ(retry_while_busy([&] { return fi_inject(pair.a.ep(), &i, sizeof i, pair.to_b); }), 0);
  }
  const Send last(pair.a, pair.to_b, {.size = kInlineSize});
  last.expect_done();
  CHECK(read.has_completed());
  read.expect_done();
}
