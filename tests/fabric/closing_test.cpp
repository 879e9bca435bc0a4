// Closing objects that are still needed, or still busy.
#include <criterion/criterion.h>
#include <rdma/fi_errno.h>

#include "support/kernel_counts.hpp"
#include "support/peek.hpp"

using namespace support;

namespace {

void expect_all_but_the_endpoint_busy(Node& node) {
  CHECK_EQ(node.fabric.try_close(), -FI_EBUSY);
  CHECK_EQ(node.domain.try_close(), -FI_EBUSY);
  CHECK_EQ(node.av.try_close(), -FI_EBUSY);
  CHECK_EQ(node.tx().handle().try_close(), -FI_EBUSY);
  CHECK_EQ(node.rx().handle().try_close(), -FI_EBUSY);
}

}  // namespace

Test(closing, an_object_in_use_is_busy_and_unharmed) {
  Pair pair({.separate_cqs = true});
  for (const size_t size : kSizeOfEachProtocol) {
    const Receive receive(pair.b, {.size = size});
    expect_all_but_the_endpoint_busy(pair.b);
    const Send send(pair.a, pair.to_b, {.size = size});
    expect_all_but_the_endpoint_busy(pair.a);
    receive.expect(send);
  }

  // Any one child keeps its parent.
  pair.a.endpoint.close();
  pair.a.tx().handle().close();
  pair.a.rx().handle().close();
  CHECK_EQ(pair.a.domain.try_close(), -FI_EBUSY);
  pair.b.endpoint.close();
  pair.b.av.close();
  pair.b.tx().handle().close();
  CHECK_EQ(pair.b.domain.try_close(), -FI_EBUSY);
  pair.b.rx().handle().close();
  CHECK_EQ(pair.b.fabric.try_close(), -FI_EBUSY);
}

Test(closing, unfinished_operations_leave_nothing_behind) {
  ResourceCounter counter;
  {
    Pair pair;
    const Receive unmatched(pair.b, {.size = kRendezvousSize, .tag = 1});
    const Send queued(pair.a, pair.to_b, {.size = kInlineSize, .tag = 2, .call = Call::Inject});
    const Send announced(pair.a, pair.to_b, {.size = kRendezvousSize, .tag = 3});
    const Send claimed(pair.a, pair.to_b, {.size = kRendezvousSize, .tag = 4});
    pair.flush();
    const Peek claim(pair.b, {.tag = 4, .flags = FI_CLAIM});
    claim.expect(claimed.message());
    counter.count().expect_connections(2);

    pair.a.endpoint.close();
    pair.b.endpoint.close();
    unmatched.buffer().expect("");
  }
  counter.count().expect_none();
  CHECK_EQ(pinned_bytes(), 0);
}
