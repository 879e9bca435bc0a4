// Which work requests go to the device, and what may follow what.
#include <criterion/criterion.h>
#include <infiniband/verbs.h>
#include <rdma/fi_rma.h>

#include <list>

#include "faults/support/msg_connection.hpp"
#include "faults/wrapper/control.hpp"
#include "support/ports.hpp"
#include "support/transfer.hpp"

using namespace faults;

namespace {

constexpr unsigned kOwnAccess = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_RELAXED_ORDERING;

constexpr size_t kSize = 600000;

// An initiator, and a region of its target.
struct Link {
  explicit Link(uint64_t access = FI_REMOTE_READ | FI_REMOTE_WRITE)
      : pair({.caps = FI_TAGGED | FI_RMA | FI_FENCE,
              .mr_mode = FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY}) {
    // With the device open, the key needs no look-up.
    pair.flush();
    CHECK_EQ(
        fi_mr_reg(pair.b.domain.get(), there.data(), kSize, access, 0, 0, 0, region.out(), nullptr),
        0);
  }

  void start(decltype(fi_readmsg)* call, size_t size, void* context, size_t offset = 0) {
    const iovec local{here.data(), size};
    const fi_rma_iov remote{reinterpret_cast<uintptr_t>(there.data()) + offset, size,
                            fi_mr_key(region.get())};
    const fi_msg_rma message{&local, nullptr, 1, pair.to_b, &remote, 1, context, 0};
    CHECK_EQ(retry_while_busy([&] { return call(pair.a.ep(), &message, FI_COMPLETION); }), 0);
  }
  int finish(const void* context) { return pair.a.tx().take(context).error; }

  std::string here = pattern(1, kSize);
  std::string there = pattern(2, kSize);
  Pair pair;
  Owned<fid_mr> region;
};

// That profile aborts at an empty request behind a read whose completion has not been polled.
void be_strict() {
  require_ib_transport();
  setenv("LAZYVERBS_STRICT", "mlx5", 1);
}

std::atomic<uint64_t> next_written = 0;

}  // namespace

Test(requests, no_fence_empty_transfer_or_close_follows_a_read_with_an_empty_request) {
  be_strict();
  Link link;
  fi_context2 contexts[2];
  // The read is outstanding while each of these is posted.
  link.start(fi_readmsg, 1000, contexts);
  const Send fenced(link.pair.a, link.pair.to_b, {.tag = 1, .call = Call::Msg, .flags = FI_FENCE});
  CHECK_EQ(link.finish(contexts), 0);
  Receive(link.pair.b, {.tag = 1}).expect(fenced);
  for (auto* call : {fi_readmsg, fi_writemsg}) {
    link.start(fi_readmsg, 1000, contexts);
    link.start(call, 0, contexts + 1);
    CHECK_EQ(link.finish(contexts), 0);
    CHECK_EQ(link.finish(contexts + 1), 0);
  }
  link.pair.a.set_polling(Polling::Paused);
  link.start(fi_readmsg, kSize, contexts);
  link.pair.a.endpoint.close();
}

Test(requests, no_disconnect_follows_a_read_with_an_empty_request) {
  be_strict();
  set_setting("FI_LAZYVERBS_MAX_CONNECTIONS", "1");
  Link link;
  Node other({.port = 1, .sharing = Sharing::Domain, .owner = &link.pair.b});
  fi_context2 context;
  const Send send(link.pair.a, link.pair.a.insert(other.name()), {.tag = 1});
  do {
    link.start(fi_readmsg, kSize, &context);
    CHECK_EQ(link.finish(&context), 0);
  } while (!send.has_completed());
  Receive(other, {.tag = 1}).expect(send);
}

Test(requests, a_write_to_a_region_that_cannot_be_read_is_in_order_and_refused_whole) {
  require_link();
  if (is_testing_iwarp()) skip("iWARP does not say why it refuses");
  set_setting("FI_LAZYVERBS_RNDV_CHUNK", "128k");
  Link link(FI_REMOTE_WRITE);
  fi_context2 context;
  link.start(fi_writemsg, kSize, &context, 8);
  CHECK_EQ(link.finish(&context), FI_EACCES);
  CHECK(link.there == pattern(2, kSize));

  next_written = reinterpret_cast<uintptr_t>(link.there.data());
  wrapper::show_requests([](const ibv_send_wr& request) {
    if (request.opcode != IBV_WR_RDMA_WRITE || request.num_sge == 0) return;
    // The top 16 bits are the region's generation.
    CHECK_EQ(request.wr.rdma.remote_addr << 16U >> 16U,
             next_written.fetch_add(request.sg_list->length));
  });
  link.start(fi_writemsg, kSize, &context);
  // As a program does that polls on the last byte.
  wait_until("the last byte", [&] { return link.there.back() == link.here.back(); });
  CHECK(link.there == link.here);
  CHECK_EQ(link.finish(&context), 0);
}

Test(requests, no_peer_can_reach_a_receive_buffer_or_one_of_the_providers) {
  require_ib_transport();
  Pair pair;
  transfer(pair, {.size = kEagerSize});
  CHECK_EQ(wrapper::take_registered_access(), kOwnAccess);
  // The sender registers as it offers, and the receiver only afterwards.
  const Send send(pair.a, pair.to_b, {.size = kRendezvousSize});
  pair.flush();
  CHECK_EQ(wrapper::take_registered_access() & ~kOwnAccess, IBV_ACCESS_REMOTE_READ);
  Receive(pair.b, {.size = kRendezvousSize}).expect(send);
  CHECK_EQ(wrapper::take_registered_access(), kOwnAccess);
}

Test(requests, the_target_of_rma_keeps_the_order_of_its_writes) {
  require_device();
  Link link;
  std::string bytes(100, 'a');
  Owned<fid_mr> region;
  wrapper::take_registered_access();
  CHECK_EQ(fi_mr_reg(link.pair.b.domain.get(), bytes.data(), bytes.size(), FI_REMOTE_WRITE, 0, 0, 0,
                     region.out(), nullptr),
           0);
  CHECK_EQ(
      wrapper::take_registered_access() & (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_RELAXED_ORDERING),
      IBV_ACCESS_REMOTE_WRITE);
}

Test(requests, relaxed_ordering_can_be_switched_off) {
  require_ib_transport();
  set_setting("FI_LAZYVERBS_RELAXED_ORDERING", "0");
  Pair pair;
  transfer(pair, {.size = kRendezvousSize});
  CHECK_EQ(wrapper::take_registered_access(), IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ);
}

Test(requests, a_receive_from_any_source_ends_a_batch) {
  require_device();
  Pair pair;
  pair.flush();
  Receive(pair.a, {.tag = 2}).cancel();
  wrapper::count_calls("ibv_post_send");
  const Send send(pair.a, pair.to_b, {.tag = 1, .call = Call::Msg, .flags = FI_MORE});
  const Receive receive(pair.a, {.tag = 2});
  CHECK_EQ(wrapper::calls_counted(), 1);
  receive.cancel();
  Receive(pair.b, {.tag = 1}).expect(send);
}

Test(requests, a_send_to_oneself_allocates_nothing) {
  static wrapper::Fault counter{.points = wrapper::Points::Allocations};
  Node node;
  const fi_addr_t self = node.insert(node.name());
  for (int round = 0; round < 100; ++round) {
    if (round == 4) wrapper::arm(&counter);
    const size_t size = round % 2 == 0 ? kInlineSize : kEagerSize;
    const Receive receive(node, {.size = size});
    receive.expect(Send(node, self, {.size = size}));
  }
  CHECK_EQ(counter.seen.load(), 0);
}

Test(requests, a_send_queue_too_deep_for_the_device_is_halved) {
  be_strict();
  FaultNode node({.type = FI_EP_MSG});
  node.info->tx_attr->size = 16384;
  CHECK(MsgConnection(node, node).attempt());
}

Test(requests, iwarp_promises_and_exposes_only_what_it_must) {
  require_device();
  load_provider();
  wrapper::pretend_iwarp();
  const Info hints = make_hints(FI_EP_MSG);
  hints->mode = FI_RX_CQ_DATA;
  hints->domain_attr->mr_mode = FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
  const Info entry = get_info(hints);
  CHECK_EQ(entry->ep_attr->protocol, FI_PROTO_IWARP);
  CHECK_EQ(entry->domain_attr->cq_data_size, 0);
  CHECK_EQ(entry->domain_attr->resource_mgmt, FI_RM_DISABLED);
  hints->domain_attr->cq_data_size = 4;
  CHECK_EQ(get_info_status(hints), -FI_ENODATA);
  hints->domain_attr->cq_data_size = 0;
  hints->domain_attr->resource_mgmt = FI_RM_ENABLED;
  CHECK_EQ(get_info_status(hints), -FI_ENODATA);

  FaultNode node({.type = FI_EP_MSG});
  MsgConnection conversation(node, node);
  CHECK(conversation.attempt());
  // Two parts go through a buffer of the provider's.
  char bytes[2] = {};
  const iovec parts[] = {{bytes, 1}, {bytes + 1, 1}};
  Ticket ticket = nullptr;
  wrapper::take_registered_access();
  CHECK_EQ(node.post(ticket,
                     [&](void* context) {
                       return fi_sendv(conversation.client.endpoint.get(), parts, nullptr, 2, 0,
                                       context);
                     }),
           0);
  CHECK_EQ(wrapper::take_registered_access(), kOwnAccess);
}
