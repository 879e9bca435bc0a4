// Flags, capabilities and options that few programs use.
#include <criterion/criterion.h>

#include "support/peek.hpp"
#include "support/ports.hpp"
#include "support/shared_memory.hpp"
#include "support/transfer.hpp"

using namespace support;

namespace {

// From libfabric 2, whose headers these tests may not have.
constexpr uint64_t kTaggedDirectedReceives = uint64_t{1} << 45U;
constexpr int kSharedMemoryOption = 11;

int permit_shared_memory(const Node& node, bool is_permitted) {
  return fi_setopt(node.endpoint.fid(), FI_OPT_ENDPOINT, kSharedMemoryOption, &is_permitted,
                   sizeof is_permitted);
}

}  // namespace

Test(options, a_receive_may_name_a_completion_level) {
  Pair pair({.op_flags = FI_TRANSMIT_COMPLETE});
  for (const Tag tag : kUntaggedAndTagged) {
    for (const uint64_t level : {FI_TRANSMIT_COMPLETE, FI_DELIVERY_COMPLETE}) {
      transfer(pair, {.size = 8, .tag = tag},
               {.size = 8, .tag = tag, .call = Call::Msg, .flags = level}, Arrival::Expected);
    }
  }
}

Test(options, a_default_flag_that_cannot_be_kept_is_refused) {
  const Node node;
  uint64_t flags = FI_TRANSMIT | FI_COMMIT_COMPLETE;
  CHECK_EQ(fi_control(node.endpoint.fid(), FI_SETOPSFLAG, &flags), -FI_EBADFLAGS);
  flags = FI_TRANSMIT;
  CHECK_EQ(fi_control(node.endpoint.fid(), FI_GETOPSFLAG, &flags), 0);
  CHECK_EQ(flags, 0);
}

Test(options, only_tagged_receives_may_be_directed) {
  Pair pair({.caps = FI_MSG | FI_TAGGED | kTaggedDirectedReceives});
  CHECK_EQ(pair.b.info->rx_attr->caps & (kTaggedDirectedReceives | FI_DIRECTED_RECV),
           kTaggedDirectedReceives);
  const fi_addr_t itself = pair.b.insert(pair.b.name());
  for (const Call call : {Call::Plain, Call::Msg}) {
    const Receive from_itself(pair.b, {.size = 8, .tag = 1, .source = itself, .call = call});
    transfer(pair, {.size = 8, .tag = 1}, {.size = 8, .tag = 1, .source = pair.to_a},
             Arrival::Expected);
    from_itself.cancel();
    transfer(pair, {.size = 8}, {.size = 8, .source = itself, .call = call}, Arrival::Expected);
  }
}

Test(options, an_endpoint_can_do_without_shared_memory_if_it_has_a_device) {
  require_link();
  set_setting("FI_LAZYVERBS_SHM", "1");
  Pair others;
  Node node({.stage = Stage::Bound});
  CHECK_EQ(permit_shared_memory(node, true), 0);
  CHECK_EQ(permit_shared_memory(node, false), is_testing_shared_memory() ? -FI_EOPNOTSUPP : 0);
  CHECK_EQ(fi_enable(node.ep()), 0);
  CHECK_EQ(permit_shared_memory(node, !is_testing_shared_memory()), -FI_EOPBADSTATE);
  flush(node, node.insert(others.a.name()), others.a);
  flush(others.b, others.b.insert(node.name()), node);
  CHECK_EQ(mapped_segments().size(), is_testing_shared_memory() ? 4 : 0);
}

// MPICH needs its turn between the two; see docs/troubleshooting.md.
Test(shm_options, a_peek_looks_before_it_polls) {
  require_shared_memory();
  Pair pair;
  pair.flush();
  pair.b.set_polling(Polling::Paused);
  const Send send(pair.a, pair.to_b, {.size = 8, .tag = 1});
  pair.b.set_polling(Polling::Read);
  Peek(pair.b, {.tag = 1}).expect_nothing();
  Peek(pair.b, {.tag = 1}).expect(send.message());
  Receive(pair.b, {.size = 8, .tag = 1}).expect(send);
}
