// FI_PEEK, FI_CLAIM and FI_DISCARD, on which MPI's probes are built.
#include "support/peek.hpp"

#include <criterion/criterion.h>

using namespace support;

Test(peek, reports_the_oldest_match_and_leaves_it) {
  Pair pair;
  const fi_addr_t itself = pair.b.insert(pair.b.name());
  Peek(pair.b, {.tag = 0x11}).expect_nothing();
  for (const size_t size : kSizeOfEachProtocol) {
    const Note note("size", size);
    const Send older(pair.a, pair.to_b, {.size = size, .tag = 0x11, .data = 77});
    const Send newer(pair.a, pair.to_b, {.size = size + 1, .tag = 0x12});
    pair.flush();

    Peek(pair.b, {.tag = 0x13}).expect_nothing();
    Peek(pair.b, {.tag = 0x11, .source = itself}).expect_nothing();
    Peek(pair.b, {.tag = 0x12, .source = pair.to_a}).expect(newer.message());
    const Peek wildcard(pair.b, {.tag = 0x10, .ignore = 0xf});
    wildcard.expect(older.message());
    CHECK_EQ(wildcard.source(), pair.to_a);

    Receive(pair.b, {.size = size, .tag = 0x11}).expect(older);
    Receive(pair.b, {.size = size + 1, .tag = 0x12}).expect(newer);
    Peek(pair.b, {.tag = 0x10, .ignore = 0xf}).expect_nothing();
  }
}

Test(peek, a_claimed_message_goes_only_to_its_claimant) {
  Pair pair;
  Peek(pair.b, {.tag = 1, .flags = FI_CLAIM}).expect_nothing();
  for (const size_t size : kSizeOfEachProtocol) {
    const Note note("size", size);
    const Send first(pair.a, pair.to_b, {.size = size, .tag = 1, .data = 1});
    const Send second(pair.a, pair.to_b, {.size = size, .tag = 1, .data = 2});
    const Send third(pair.a, pair.to_b, {.size = size, .tag = 1, .data = 3});
    pair.flush();

    Peek first_claim(pair.b, {.tag = 1, .flags = FI_CLAIM});
    first_claim.expect(first.message());
    Peek second_claim(pair.b, {.tag = 1, .flags = FI_CLAIM});
    second_claim.expect(second.message());
    Receive(pair.b, {.size = size, .tag = 1}).expect(third);
    Peek(pair.b, {.tag = 1}).expect_nothing();

    // In the other order, and one of them truncated.
    CHECK_EQ(Receive(pair.b, second_claim.claim(size)).expect(second).source, pair.to_a);
    Receive(pair.b, first_claim.claim(size / 2)).expect(first);
  }
}

Test(peek, a_discarded_message_is_gone_and_its_send_completes) {
  Pair pair;
  Peek(pair.b, {.tag = 1, .flags = FI_DISCARD}).expect_nothing();
  for (const size_t size : kSizeOfEachProtocol) {
    const Note note("size", size);
    const Send at_once(pair.a, pair.to_b, {.size = size, .tag = 1, .data = 1});
    const Send after_claim(pair.a, pair.to_b, {.size = size, .tag = 1, .data = 2});
    const Send kept(pair.a, pair.to_b, {.size = size, .tag = 1, .data = 3});
    pair.flush();

    Peek(pair.b, {.tag = 1, .flags = FI_DISCARD}).expect(at_once.message());
    at_once.expect_done();
    Peek claim(pair.b, {.tag = 1, .flags = FI_CLAIM});
    claim.expect(after_claim.message());
    claim.discard();
    after_claim.expect_done();
    Receive(pair.b, {.size = size, .tag = 1}).expect(kept);
    Peek(pair.b, {.tag = 1}).expect_nothing();
  }
}
