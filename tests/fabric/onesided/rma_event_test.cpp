// FI_RMA_EVENT: the target counts what its peers do to its memory.
#include <criterion/criterion.h>
#include <sys/mman.h>

#include <thread>

#include "fabric/onesided/support/atomic.hpp"
#include "fabric/onesided/support/counter.hpp"
#include "fabric/onesided/support/pacing.hpp"
#include "fabric/onesided/support/rma.hpp"
#include "fabric/scale/pages.hpp"

using namespace onesided;

namespace {

NodeOptions with_events(int mode, NodeOptions options = {}) {
  options.caps |= FI_RMA_EVENT;
  return in_mode(mode, options);
}

}  // namespace

Test(rma_event, a_regions_counter_counts_each_operation_that_changes_it_once) {
  for (const int mode : {0, kBasicMode, kForcedBasicMode}) {
    // FI_MR_BASIC goes with no other bit.
    if (mode == kForcedBasicMode && default_memory() != Memory::Host) continue;
    const Note note("mr_mode", static_cast<uint64_t>(mode));
    Pair pair(with_events(mode));
    const Counter counter(pair.b);
    Region counted(pair.b, 3 * kMiB);
    Region other(pair.b, 8);
    // The initiator has been told that nobody counts.
    Write(pair.a, pair.to_b, counted.piece(0, 8)).expect_done();
    pair.flush();
    counter.bind_to(counted.get());

    uint64_t count = 0;
    for (const size_t size : {size_t{0}, kInlineSize, kEagerSize, kRendezvousSize, 3 * kMiB}) {
      Write(pair.a, pair.to_b, counted.piece(0, size)).expect_done();
      counter.expect(++count);
      counted.expect();
    }
    const Access both{.pieces = {counted.piece(0, 8), other.whole(), counted.piece(8, 8)},
                      .call = Call::Msg,
                      .data = 9};
    Write(pair.a, pair.to_b, both).expect_done();
    expect_remote_write(pair.b, 9);
    Atomic(pair.a, pair.to_b, counted.piece(0, 8), add(1)).expect_done();
    Atomic(pair.a, pair.to_b, counted.piece(0, 8), fetch_add(1)).expect_done();
    Write(pair.b, pair.b.insert(pair.b.name()), counted.piece(0, 8)).expect_done();
    counter.expect(count += 4);

    Write(pair.a, pair.to_b, other.whole()).expect_done();
    Read(pair.a, pair.to_b, counted.piece(0, 8)).expect_done();
    Atomic(pair.a, pair.to_b, counted.piece(0, 8), {Family::Fetch, FI_ATOMIC_READ}).expect_done();
    const auto [address, size, key] = counted.whole().remote;
    CHECK_EQ(Write(pair.a, pair.to_b, Piece{{address + size - 4, 8, key}}).await(), FI_EACCES);
    pair.flush();
    counter.expect(count);
  }
}

Test(rma_event, an_endpoints_counters_count_reads_and_writes) {
  Node initiator(with_events(0));
  Node target(with_events(0, {.port = 1, .stage = Stage::Bound}));
  const Counter writes(target, FI_REMOTE_WRITE);
  const Counter reads(target, FI_REMOTE_READ);
  CHECK_EQ(fi_enable(target.ep()), 0);
  const fi_addr_t peer = initiator.insert(target.name());
  // The adapter serves one, and the processor the other.
  const scale::MappedPages pinned;
  const scale::MappedPages served(MAP_SHARED | MAP_ANONYMOUS, -1);
  uint64_t count = 0;
  for (char* memory : {pinned.data(), served.data()}) {
    const Registration region(target, memory, scale::kPagesSize);
    for (const size_t size : kSizeOfEachProtocol) {
      const std::string bytes = pattern(fresh_seed(), size);
      CHECK_EQ(put(initiator, peer, region.remote(0, size), bytes), 0);
      writes.expect(++count);
      reads.expect(count - 1);
      CHECK(get(initiator, peer, region.remote(0, size)) == bytes);
      reads.expect(count);
    }
    CHECK_EQ(Atomic(initiator, peer, Piece{region.remote(0, 8)}, add(1)).await(), 0);
    CHECK_EQ(Atomic(initiator, peer, Piece{region.remote(0, 8)}, fetch_add(1)).await(), 0);
    writes.expect(++count);
    reads.expect(count);
  }
  target.endpoint.close();
}

// As OpenSHMEM waits: the counter is bound to no endpoint, and the target makes no other call.
Test(rma_event, waiting_on_a_regions_counter_is_enough) {
  for (const fi_progress progress : {FI_PROGRESS_MANUAL, FI_PROGRESS_AUTO}) {
    Pair pair(with_events(0, {.threading = FI_THREAD_SAFE, .data_progress = progress}));
    const Counter counter(pair.b, FI_WAIT_UNSPEC);
    Region region(pair.b, 8);
    counter.bind_to(region.get());
    const Pause pause(pair.b);
    for (uint64_t count = 1; count <= 3; ++count) {
      std::thread waiter([&] { CHECK_EQ(fi_cntr_wait(counter.get(), count, 60000), 0); });
      Write(pair.a, pair.to_b, region.whole()).expect_done();
      waiter.join();
      region.expect();
    }
  }
}

Test(rma_event, counting_needs_the_capability) {
  Node plain(in_mode(0, {.stage = Stage::Bound}));
  CHECK_EQ(plain.info->caps & FI_RMA_EVENT, 0);
  Counter counter(plain);
  CHECK_EQ(fi_ep_bind(plain.ep(), counter.handle().fid(), FI_REMOTE_WRITE), -FI_EBADFLAGS);
  CHECK_EQ(fi_mr_bind(Region(plain, 8).get(), counter.handle().fid(), FI_REMOTE_WRITE), -FI_ENOSYS);

  Node node(with_events(0));
  Owned<fid_ep> never;
  CHECK_EQ(fi_endpoint(plain.domain.get(), node.info.get(), never.out(), nullptr), -FI_EINVAL);
  Counter own(node);
  Region region(node, 8);
  CHECK_EQ(fi_mr_bind(region.get(), counter.handle().fid(), FI_REMOTE_WRITE), -FI_EINVAL);
  CHECK_EQ(fi_mr_bind(region.get(), own.handle().fid(), FI_WRITE), -FI_EBADFLAGS);
  own.bind_to(region.get());
  CHECK_EQ(fi_mr_bind(region.get(), own.handle().fid(), FI_REMOTE_WRITE), -FI_EINVAL);
  CHECK_EQ(own.handle().try_close(), -FI_EBUSY);
}
