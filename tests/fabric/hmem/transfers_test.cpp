// Messages and RMA between host and device memory, which only the adapter moves.
#include <criterion/criterion.h>
#include <infiniband/verbs.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>
#include <unistd.h>

#include "fabric/hmem/rig.hpp"
#include "fabric/onesided/support/pacing.hpp"
#include "fabric/site/stats.hpp"
#include "support/kernel_counts.hpp"
#include "support/peek.hpp"
#include "support/user.hpp"

using namespace hmem;

namespace {

// Inline, one packet, several, one fragment, and more than a staged piece.
constexpr size_t kSizesOnDevice[] = {0, 1, 300, 8192, 20000, 70000, 300 * kKiB};

void send_one_message(Rig& rig, const Message& message, const Wanted& wanted, Arrival arrival) {
  const Note note("bytes sent", message.size);
  std::unique_ptr<Receive> receive;
  const auto post = [&] {
    rig.use_far();
    receive = std::make_unique<Receive>(rig.b, wanted);
  };
  if (arrival == Arrival::Expected) post();
  rig.use_near();
  const Send send(rig.a, rig.to_b, message);
  if (arrival == Arrival::Unexpected) {
    flush(rig.a, rig.to_b, rig.b);
    post();
  }
  const Completion received = receive->expect(send);
  if (wanted.size != 0 && (wanted.cuts.empty() || wanted.cuts[0] != 0))
    CHECK(received.buf == receive->buffer().start());
}

void move_messages(Reach reach) {
  Rig rig(reach);
  rig.in_each_placement([&] {
    for (const Arrival arrival : kBothArrivals) {
      for (const size_t size : kSizesOnDevice)
        send_one_message(rig, {.size = size, .tag = 1}, {.size = size, .tag = 1}, arrival);
      for (const size_t size : {size_t{90}, size_t{20000}, size_t{100000}}) {
        send_one_message(rig, {.size = size, .data = 7}, {.size = size / 3}, arrival);
        send_one_message(rig, {.size = size, .call = Call::Vector, .cuts = {1, size / 4, size / 2}},
                         {.size = size + 5, .call = Call::Msg, .cuts = {size / 3, size - 1}},
                         arrival);
      }
      send_one_message(rig, {.size = 8, .tag = 1, .call = Call::Msg, .flags = FI_MATCH_COMPLETE},
                       {.size = 8, .tag = 1}, arrival);
    }
  });
  CHECK_EQ(override_calls(), 0);
}

void write_and_read_back(Rig& rig, Region& region, Access access) {
  const Note note("bytes accessed", access.size());
  const Write write(rig.a, rig.to_b, access);
  if (access.data) {
    expect_remote_write(rig.b, *access.data);
    region.expect();
  }
  write.expect_done();
  region.await();
  access.data.reset();
  Read(rig.a, rig.to_b, access).expect_done();
}

void move_by_rma(Reach reach, int mr_mode) {
  NodeOptions options = with_device_memory({.separate_cqs = true});
  options.mr_mode = mr_mode;
  Rig rig(reach, options);
  rig.in_each_placement([&] {
    rig.use_far();
    Region region(rig.b, 400 * kKiB);
    rig.use_near();
    for (const size_t size : kSizesOnDevice)
      write_and_read_back(rig, region, {.pieces = {region.piece(size % 7, size)}});
    for (const size_t size : {size_t{90}, size_t{40000}}) {
      write_and_read_back(rig, region, {.pieces = {region.piece(3, size)}, .data = size});
      write_and_read_back(rig, region,
                          {.pieces = {region.piece(size, size), region.piece(0, size)},
                           .call = Call::Msg,
                           .cuts = {1, size / 2, size + 9}});
    }

    Piece beyond = region.piece(400 * kKiB - 100, 100);
    beyond = {{beyond.remote.addr + 1, 100, beyond.remote.key}};
    CHECK_EQ(Write(rig.a, rig.to_b, beyond).await(), FI_EACCES);
    region.expect();
  });
  CHECK_EQ(override_calls(), 0);
}

}  // namespace

Test(hmem, the_stand_in_faults_when_the_processor_touches_it) {
  char byte = 0;
  const DeviceRange range(&byte, 1);
  int ends[2];
  CHECK_EQ(pipe(ends), 0);
  CHECK(write(ends[1], range.address_of(&byte), 1) == -1 && errno == EFAULT);
}

Test(hmem, messages_move_over_verbs) { move_messages(Reach::OverVerbs); }
Test(hmem, messages_move_on_the_node) { move_messages(Reach::OnTheNode); }
Test(hmem, messages_move_to_oneself) { move_messages(Reach::Itself); }

Test(hmem, messages_move_on_the_node_without_cma) {
  require_ib_transport();
  set_setting("FI_LAZYVERBS_CMA", "0");
  move_messages(Reach::OnTheNode);
}

Test(hmem, rma_moves_over_verbs) { move_by_rma(Reach::OverVerbs, kBasicMode); }
Test(hmem, rma_moves_over_verbs_with_own_keys_and_offsets) { move_by_rma(Reach::OverVerbs, 0); }
Test(hmem, rma_moves_on_the_node) { move_by_rma(Reach::OnTheNode, kBasicMode); }
Test(hmem, rma_moves_to_oneself) { move_by_rma(Reach::Itself, kBasicMode); }

Test(hmem, rma_over_verbs_needs_no_call_at_the_target_and_no_copy) {
  Rig rig(Reach::OverVerbs);
  ResourceCounter counter;
  Region region(rig.b, kMiB);
  const Pause pause(rig.b);
  for (const size_t size : {size_t{8}, kMiB})
    write_and_read_back(rig, region, {.pieces = {region.piece(0, size)}});
  // A copy would have made a further one.
  CHECK_EQ(counter.count().qps, 2);
}

Test(hmem, memory_that_cannot_be_exposed_goes_through_the_host) {
  Rig rig(Reach::OverVerbs);
  refuse_dmabufs_with(IBV_ACCESS_REMOTE_READ);
  send_one_message(rig, {.size = kRendezvousSize}, {.size = kRendezvousSize}, Arrival::Expected);
  Region region(rig.b, kRendezvousSize);
  write_and_read_back(rig, region, {.pieces = {region.whole()}});
}

Test(hmem, registrations_are_kept_beyond_what_ulimit_l_allows) {
  require_ib_transport();
  NodeOptions options = with_device_memory();
  options.stage = Stage::Fabric;
  Node sender(options);
  // The domain reads the limit as it opens. The stand-in then needs it lifted.
  set_soft_limit(RLIMIT_MEMLOCK, 2 * kMiB);
  sender.open_domain(sender.info.get());
  sender.open_cqs();
  sender.open_endpoint();
  sender.bind_av();
  sender.bind_cqs();
  CHECK_EQ(fi_enable(sender.ep()), 0);
  Node receiver(on_port(1, with_device_memory()));
  const fi_addr_t peer = sender.insert(receiver.name());

  constexpr size_t kSize = 3 * kMiB;
  Buffer buffer(kSize, {}, 0);
  buffer.place(sender.its_domain(), Memory::Device);
  const auto misses_after_a_send = [&] {
    const Receive receive(receiver, {.size = kSize});
    CHECK_EQ(fi_send(sender.ep(), buffer.start(), kSize, buffer.descriptor(), peer, &buffer), 0);
    CHECK_EQ(-sender.tx().take(&buffer).error, 0);
    CHECK_EQ(-receive.await().error, 0);
    return site::stats_of(sender.domain).cache_misses;
  };
  const uint64_t first = misses_after_a_send();
  CHECK(first != 0);
  CHECK_EQ(misses_after_a_send(), first);
}

Test(hmem, a_multi_receive_buffer_reports_the_applications_addresses) {
  require_link();
  Pair pair(with_device_memory());
  const Receive whole(pair.b, {.size = 3000, .call = Call::Msg, .flags = FI_MULTI_RECV});
  std::string expected;
  for (size_t i = 0; i < 3; ++i) {
    const Send send(pair.a, pair.to_b, {.size = 1000});
    const Completion part = whole.await();
    CHECK(part.error == 0 &&
          part.buf == static_cast<char*>(whole.buffer().start()) + expected.size());
    expected += pattern(send.message().seed, 1000);
    send.expect_done();
  }
  whole.buffer().expect(expected);
}

Test(hmem, a_receive_may_be_posted_while_its_message_is_arriving) {
  require_link();
  set_setting("FI_LAZYVERBS_CMA", "0");
  set_setting("FI_LAZYVERBS_EAGER_LIMIT", "1M");
  Pair pair(with_device_memory());
  pair.flush();
  pair.a.options.memory = Memory::Host;
  const Send send(pair.a, pair.to_b, {.size = kMiB, .tag = 1});
  wait_until("the first packet", [&] { return Peek(pair.b, {.tag = 1}).has_found(); });
  Receive(pair.b, {.size = kMiB, .tag = 1}).expect(send);
}

Test(hmem, a_fenced_send_reads_its_buffer_after_what_came_before) {
  require_link();
  Pair pair(with_device_memory());
  Region region(pair.b, 100);
  Buffer relay(100, {}, 0);
  relay.place(pair.a.its_domain(), Memory::Device);
  const Receive receive(pair.b, {.size = 100});

  const fi_rma_iov from = region.whole().remote;
  fi_context2 contexts[2];
  CHECK_EQ(fi_read(pair.a.ep(), relay.start(), 100, relay.descriptor(), pair.to_b, from.addr,
                   from.key, &contexts[0]),
           0);
  const fi_msg message{relay.segments().data(), relay.descriptors(), 1, pair.to_b, &contexts[1], 0};
  CHECK_EQ(fi_sendmsg(pair.a.ep(), &message, FI_FENCE), 0);
  for (const fi_context2& context : contexts) CHECK_EQ(-pair.a.tx().take(&context).error, 0);
  CHECK_EQ(-receive.await().error, 0);
  receive.buffer().expect(region.recorded(0, 100));
}
