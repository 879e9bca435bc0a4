// Messages that wait at a throttled sender are matched as if they had all arrived.
#include <criterion/criterion.h>

#include <algorithm>
#include <list>

#include "support/peek.hpp"
#include "support/ports.hpp"
#include "support/random.hpp"
#include "support/transfer.hpp"

using namespace support;

namespace {

constexpr size_t kSize = 100;

Pair throttled_pair() {
  set_setting("FI_LAZYVERBS_UNEXPECTED_LIMIT", "64k");
  return Pair();
}

// Far more than the receiver holds. It returns once the last has been passed over.
void flood(Pair& pair, std::list<Send>& sends, Callback<uint64_t()> next_tag) {
  for (int i = 0; i < 400; ++i) {
    sends.emplace_back(pair.a, pair.to_b, Message{.size = kSize, .tag = next_tag()});
    if (i % 20 == 19) pair.flush();
  }
  CHECK(!sends.back().has_completed());
}

std::list<Send>::iterator oldest_for(std::list<Send>& sends, const Wanted& wanted) {
  return std::ranges::find_if(sends, [&](const Send& send) {
    return ((send.message().tag.value_or(0) ^ wanted.tag.value_or(0)) & ~wanted.ignore) == 0;
  });
}

void await_peek(Node& node, const Wanted& wanted) {
  wait_until("a peek to find the message", [&] { return Peek(node, wanted).has_found(); });
}

}  // namespace

Test(throttling, each_receive_gets_the_oldest_message_that_fits) {
  Pair pair = throttled_pair();
  Random random(1);
  std::list<Send> sends;
  // The later ones have tags that the receiver holds none of.
  flood(pair, sends, [&] { return (sends.size() / 50 * 8) + random.below(8); });
  while (!sends.empty()) {
    std::list<Receive> receives;
    std::list<Send> expected;
    for (uint64_t count = 1 + random.below(12); count != 0 && !sends.empty(); --count) {
      const auto some = std::next(sends.begin(), static_cast<long>(random.below(sends.size())));
      const Wanted wanted{.size = kSize,
                          .tag = some->message().tag,
                          .ignore = random.one_in(3) ? random.below(64) : 0,
                          .source = random.one_in(2) ? pair.to_a : FI_ADDR_UNSPEC};
      expected.splice(expected.end(), sends, oldest_for(sends, wanted));
      receives.emplace_back(pair.b, wanted);
      // So that some are posted in the middle of a listing.
      for (uint64_t polls = random.below(6); polls != 0; --polls) poll_all();
    }
    expect_in_order(receives, expected);
  }
}

Test(throttling, a_peek_finds_claims_and_discards_a_withheld_message) {
  Pair pair = throttled_pair();
  std::list<Send> sends;
  flood(pair, sends, [] { return 1; });
  const Send first(pair.a, pair.to_b, {.size = kSize + 1, .tag = 2});
  const Send second(pair.a, pair.to_b, {.size = kRendezvousSize, .tag = 2});
  const Send third(pair.a, pair.to_b, {.size = kSize + 3, .tag = 2});
  pair.flush();

  await_peek(pair.b, {.tag = 2});
  Peek claimed(pair.b, {.tag = 2, .flags = FI_CLAIM});
  claimed.expect(first.message());
  await_peek(pair.b, {.tag = 2});
  Peek(pair.b, {.tag = 2, .flags = FI_DISCARD}).expect(second.message());
  second.expect_done();
  await_peek(pair.b, {.tag = 2, .source = pair.to_a});
  // A receive that is posted comes before any peek.
  const Receive receive(pair.b, {.size = kSize + 3, .tag = 2});
  Peek(pair.b, {.tag = 2, .source = pair.to_a}).expect_nothing();
  receive.expect(third);
  Peek(pair.b, {.tag = 2, .source = pair.to_a}).expect_nothing();
  Receive(pair.b, claimed.claim(kSize + 1)).expect(first);
  for (const Send& send : sends) Receive(pair.b, {.size = kSize, .tag = 1}).expect(send);
}

Test(throttling, many_kinds_of_peek_do_not_crowd_one_out) {
  Pair pair = throttled_pair();
  std::list<Send> sends;
  flood(pair, sends, [&] { return sends.size() == 399 ? 199 : 1; });
  wait_until("the last peek to find the message", [&] {
    for (uint64_t tag = 100; tag < 199; ++tag) Peek(pair.b, {.tag = tag}).expect_nothing();
    return Peek(pair.b, {.tag = 199}).has_found();
  });
  for (const Send& send : sends)
    Receive(pair.b, {.size = kSize, .tag = 0, .ignore = 255}).expect(send);
}

Test(throttling, another_peer_is_not_throttled_with_the_flooder) {
  Pair pair = throttled_pair();
  Node honest({.sharing = Sharing::Domain, .owner = &pair.a});
  std::list<Send> sends;
  flood(pair, sends, [] { return 1; });
  const fi_addr_t receiver = honest.insert(pair.b.name());
  std::list<Send> few;
  for (int i = 0; i < 8; ++i) {
    few.emplace_back(honest, receiver, Message{.size = kSize, .tag = 2}).expect_done();
    flush(honest, receiver, pair.b);
  }
  for (const Send& send : few) Receive(pair.b, {.size = kSize, .tag = 2}).expect(send.message());
  for (const Send& send : sends) Receive(pair.b, {.size = kSize, .tag = 1}).expect(send);
}
