#include <criterion/criterion.h>

#include "support/ports.hpp"
#include "support/transfer.hpp"

using namespace support;

// Only a poll starts more pieces, so this depends on no clock.
Test(overtaking, small_messages_pass_a_large_one_in_both_directions) {
  require_device();
  Pair pair;
  pair.flush();
  const Receive receive(pair.b, {.size = 24 * kMiB, .tag = 1});
  const Send send(pair.a, pair.to_b, {.size = 24 * kMiB, .tag = 1});
  const std::string start = pattern(send.message().seed, 64);
  const std::string_view arrived(static_cast<char*>(receive.buffer().start()), start.size());
  wait_until("the first bytes", [&] { return arrived == start; });

  const Send back(pair.b, pair.to_a, {.size = kEagerSize, .tag = 2});
  transfer(pair, {.size = kInlineSize, .tag = 2});
  Receive(pair.a, {.size = kEagerSize, .tag = 2}).expect(back);
  CHECK(!receive.has_completed() && !send.has_completed());
  receive.expect(send);
}
