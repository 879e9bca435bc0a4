// Messages that nobody receives: past the cap, they wait at their sender.
#include <criterion/criterion.h>

#include "faults/support/audit.hpp"
#include "faults/wrapper/control.hpp"
#include "support/transfer.hpp"

using namespace faults;

Test(floods, memory_is_capped_and_order_holds) {
  constexpr uint64_t kBurst = 16;
  // A full run leaves the default.
  const size_t cap = is_full_run() ? 32 * kMiB : kMiB;
  const size_t size = is_full_run() ? 60000 : 8000;
  if (!is_full_run()) set_setting("FI_LAZYVERBS_UNEXPECTED_LIMIT", std::to_string(cap));
  const Audit audit;
  {
    Pair pair;
    pair.flush();
    const size_t heap_before = wrapper::held_heap_bytes();
    std::list<Send> sends;
    while (sends.size() * size < 3 * cap) {
      sends.emplace_back(pair.a, pair.to_b, Message{.size = size, .tag = 1});
      if (sends.size() % kBurst == 0) pair.flush();
    }
    transfer(pair, {.size = size, .tag = 2});
    CHECK_LE(wrapper::held_heap_bytes() - heap_before, cap + (cap / 2));
    CHECK(sends.front().has_completed());
    CHECK_LE(pair.a.tx().untaken() * size, cap + (kBurst * size));

    for (const Send& send : sends) Receive(pair.b, {.size = size, .tag = 1}).expect(send);
    // With room again, a send needs no receive.
    pair.flush();
    const Send eager(pair.a, pair.to_b, {.size = size, .tag = 3});
    eager.expect_done();
    Receive(pair.b, {.size = size, .tag = 3}).expect(eager.message());
  }
  audit.expect_nothing_held();
}
