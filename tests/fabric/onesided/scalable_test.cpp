// Scalable endpoints, and their transmit and receive contexts.
#include <criterion/criterion.h>
#include <rdma/fi_atomic.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_tagged.h>

#include "fabric/onesided/support/atomic.hpp"
#include "fabric/onesided/support/counter.hpp"
#include "fabric/onesided/support/pacing.hpp"
#include "fabric/onesided/support/rma.hpp"
#include "support/contexts.hpp"
#include "support/files.hpp"
#include "support/kernel_counts.hpp"
#include "support/peek.hpp"
#include "support/ports.hpp"
#include "support/wait_object.hpp"

using namespace onesided;

namespace {

// Two scalable endpoints that know each other.
struct ScalablePair {
  explicit ScalablePair(size_t contexts, const NodeOptions& options = {})
      : a(contexts, options),
        b(contexts, on_port(1, options)),
        to_b(a.insert(b.name())),
        to_a(b.insert(a.name())) {}

  Scalable a;
  Scalable b;
  fi_addr_t to_b;
  fi_addr_t to_a;
};

Completion expect_message(Node& sender, fi_addr_t destination, Node& receiver,
                          size_t size = kInlineSize, Where where = Where::current()) {
  const Note note(where);
  const Receive receive(receiver, {.size = size, .tag = 7});
  return receive.expect(Send(sender, destination, {.size = size, .tag = 7}));
}

}  // namespace

Test(scalable, is_offered_for_rdm_within_its_limits) {
  require_link();
  const Info hints = hints_for({});
  CHECK_EQ(get_info(hints)->caps & FI_NAMED_RX_CTX, 0);
  hints->caps |= FI_NAMED_RX_CTX;
  hints->ep_attr->tx_ctx_cnt = 256;
  hints->ep_attr->rx_ctx_cnt = 3;
  const Info entry = get_info(hints);
  CHECK_EQ(entry->caps & entry->tx_attr->caps & FI_NAMED_RX_CTX, FI_NAMED_RX_CTX);
  CHECK_EQ(entry->ep_attr->tx_ctx_cnt, 256);
  CHECK_EQ(entry->ep_attr->rx_ctx_cnt, 3);
  CHECK_EQ(entry->domain_attr->max_ep_rx_ctx, 256);
  for (const size_t count : {size_t{257}, size_t{FI_SHARED_CONTEXT}}) {
    hints->ep_attr->tx_ctx_cnt = count;
    CHECK_EQ(get_info_status(hints), -FI_ENODATA);
  }
}

Test(scalable, each_transmit_context_reaches_each_receive_context) {
  constexpr int kContexts = 3;
  ScalablePair pair(kContexts);
  std::list<Context> senders;
  std::list<Context> receivers;
  for (int index = 0; index < kContexts; ++index) {
    senders.emplace_back(pair.a, FI_TRANSMIT, index);
    receivers.emplace_back(pair.b, FI_RECV, index);
  }
  for (Context& sender : senders) {
    // Each receiver has a receive that fits every message, and must get only its own.
    for (const size_t size : kSizeOfEachProtocol) {
      std::list<Send> sends;
      std::list<Receive> receives;
      for (Context& receiver : receivers)
        receives.emplace_back(receiver, Wanted{.size = size, .tag = 7});
      for (int index = kContexts - 1; index >= 0; --index)
        sends.emplace_front(sender, context_at(pair.to_b, index), Message{.size = size, .tag = 7});
      expect_in_order(receives, sends);
    }
  }
}

Test(scalable, a_source_is_an_endpoint_whichever_context_has_sent) {
  ScalablePair pair(3);
  Context sender(pair.a, FI_TRANSMIT, 2);
  Context receiver(pair.b, FI_RECV, 1);
  Context neighbour(pair.b, FI_TRANSMIT, 0);
  const fi_addr_t own = pair.b.insert(pair.b.name());
  for (const fi_addr_t source : {pair.to_a, context_at(pair.to_a, 1)}) {
    for (const Arrival arrival : kBothArrivals) {
      const Send stray(neighbour, context_at(own, 1), {.size = 8, .tag = 7});
      flush(neighbour, context_at(own, 1), receiver);
      std::optional<Receive> directed;
      const auto post = [&] {
        directed.emplace(receiver, Wanted{.size = 8, .tag = 7, .source = source});
      };
      if (arrival == Arrival::Expected) post();
      const Send send(sender, context_at(pair.to_b, 1), {.size = 8, .tag = 7});
      flush(sender, context_at(pair.to_b, 1), receiver);
      if (arrival == Arrival::Unexpected) post();
      CHECK(directed && directed->expect(send).source == pair.to_a);
      CHECK_EQ(Receive(receiver, {.size = 8, .tag = 7}).expect(stray).source, own);
    }
  }
}

Test(scalable, talks_with_an_ordinary_endpoint_and_with_itself) {
  Scalable scalable(2);
  Context sender(scalable, FI_TRANSMIT, 1);
  Context receiver(scalable, FI_RECV, 1);
  Node ordinary({.port = 1, .context_bits = kContextBits});
  const fi_addr_t own = scalable.insert(scalable.name());
  const fi_addr_t there = scalable.insert(ordinary.name());
  const fi_addr_t back = ordinary.insert(sender.name());
  for (const size_t size : kSizeOfEachProtocol) {
    CHECK_EQ(expect_message(sender, there, ordinary, size).source, back);
    CHECK_EQ(expect_message(ordinary, context_at(back, 1), receiver, size).source, there);
    CHECK_EQ(expect_message(sender, context_at(own, 1), receiver, size).source, own);
  }
}

Test(scalable, carries_rma_and_atomics_and_counts_them) {
  ScalablePair pair(2, with_rma());
  Context initiator(pair.a, FI_TRANSMIT, 1, beside(pair.a, Stage::Bound));
  size_t count = 0;
  CHECK_EQ(fi_fetch_atomicvalid(initiator.ep(), FI_UINT64, FI_SUM, &count), 0);
  const Counter writes(initiator, FI_WRITE);
  CHECK_EQ(fi_enable(initiator.ep()), 0);
  // As Open MPI has it: the receive context has no queue, and its partner's is read.
  Context unread(pair.b, FI_RECV, 1, beside(pair.b, Stage::Opened));
  CHECK_EQ(fi_enable(unread.ep()), 0);
  const Context partner(pair.b, FI_TRANSMIT, 1);
  Region region(pair.b, kRendezvousSize);
  const fi_addr_t target = context_at(pair.to_b, 1);
  for (const size_t size : kSizeOfEachProtocol) {
    Write(initiator, target, region.piece(0, size)).expect_done();
    Read(initiator, target, region.piece(0, size)).expect_done();
  }
  Atomic(initiator, target, region.piece(0, 8), fetch_add(5)).expect_done();
  region.expect();
  writes.expect(std::size(kSizeOfEachProtocol));
  initiator.endpoint.close();
}

Test(scalable, a_context_holds_nothing_until_it_is_used) {
  constexpr int kContexts = 256;
  Scalable scalable(kContexts);
  // A region of device memory holds a descriptor and its adapter.
  scalable.options.memory = Memory::Host;
  const size_t descriptors = find_paths("/proc/self/fd/*").size();
  std::list<Context> contexts;
  for (int index = 0; index < kContexts; ++index) {
    for (const uint64_t direction : {FI_TRANSMIT, FI_RECV})
      contexts.emplace_back(scalable, direction, index);
  }
  const Receive posted(contexts.back(), {.size = kRendezvousSize});
  poll_all();
  CHECK_EQ(find_paths("/proc/self/fd/*").size(), descriptors);
  CHECK_EQ(open_contexts() + pinned_bytes(), 0);
  const fi_addr_t last = context_at(scalable.insert(scalable.name()), kContexts - 1);
  posted.expect(Send(contexts.front(), last, {.size = kRendezvousSize}));
}

Test(scalable, a_message_waits_for_its_context_to_be_enabled) {
  ScalablePair pair(2);
  Context sender(pair.a, FI_TRANSMIT, 0);
  const Send early(sender, context_at(pair.to_b, 1), {.size = kEagerSize});
  let_traffic_pass(*std::make_unique<Node>());
  CHECK(!early.has_completed());
  Context receiver(pair.b, FI_RECV, 1);
  Receive(receiver, {.size = kEagerSize}).expect(early);
}

Test(scalable, a_message_to_a_context_that_never_comes_fails) {
  set_setting("FI_LAZYVERBS_CONNECT_TIMEOUT", "3");
  ScalablePair pair(2);
  Context sender(pair.a, FI_TRANSMIT, 0);
  const Send unopened(sender, context_at(pair.to_b, 1), {.size = 8});
  const Send beyond(sender, context_at(pair.to_b, 2), {.size = 8});
  beyond.expect_error();
  unopened.expect_error();
}

Test(scalable, either_context_closes_and_opens_while_its_partner_goes_on) {
  ScalablePair pair(1);
  std::optional<Context> sender(std::in_place, pair.a, FI_TRANSMIT, 0);
  std::optional<Context> receiver(std::in_place, pair.a, FI_RECV, 0);
  Context far_sender(pair.b, FI_TRANSMIT, 0);
  Context far_receiver(pair.b, FI_RECV, 0);
  expect_message(*sender, pair.to_b, far_receiver);

  // What was injected arrives, and the connection stays.
  const Send last(*sender, pair.to_b, {.size = 8, .call = Call::Inject});
  sender.reset();
  Receive(far_receiver, {.size = 8}).expect(last.message());
  expect_message(far_sender, pair.to_a, *receiver, kRendezvousSize);
  sender.emplace(pair.a, FI_TRANSMIT, 0);

  const Receive withdrawn(*receiver, {.size = 8});
  receiver->endpoint.close();
  const Send later(far_sender, pair.to_a,
                   {.size = 8, .call = Call::Msg, .flags = FI_DELIVERY_COMPLETE});
  later.expect_done();
  withdrawn.buffer().expect("");
  expect_message(*sender, pair.to_b, far_receiver, kRendezvousSize);
  receiver.emplace(pair.a, FI_RECV, 0);
  Receive(*receiver, {.size = 8}).expect(later.message());
}

Test(scalable, a_context_that_closes_with_work_under_way_lets_go_of_its_buffers) {
  for (const uint64_t direction : {FI_TRANSMIT, FI_RECV}) {
    const Note note("direction", direction);
    ScalablePair pair(1);
    Context partner(pair.a, direction ^ (FI_TRANSMIT | FI_RECV), 0);
    Node far({.port = 1});
    const fi_addr_t there = pair.a.insert(far.name());
    const fi_addr_t back = far.insert(pair.a.name());
    std::optional<Context> closing(std::in_place, pair.a, direction, 0);
    constexpr size_t kSize = 2 * kMiB;
    if (direction == FI_TRANSMIT) {
      auto send = std::make_unique<Send>(*closing, there, Message{.size = kSize});
      flush(*closing, there, far);
      closing.reset();
      send.reset();
      // Either the message has gone with its connection, or it cannot be fetched.
      const Receive late(far, {.size = kSize});
      let_traffic_pass(far);
      CHECK_EQ(fi_cancel(far.endpoint.fid(), late.context()), 0);
      CHECK(late.await().error != 0);
    } else {
      const Send send(far, back, {.size = kSize});
      flush(far, back, *closing);
      auto receive = std::make_unique<Receive>(*closing, Wanted{.size = kSize});
      closing->endpoint.close();
      receive.reset();
      closing.reset();
      far.tx().take(send.context());
    }
    Node fresh({.port = 1});
    direction == FI_TRANSMIT ? expect_message(fresh, fresh.insert(pair.a.name()), partner)
                             : expect_message(partner, pair.a.insert(fresh.name()), fresh);
  }
}

Test(scalable, what_a_closed_transmit_context_has_sent_arrives_unchanged_or_not_at_all) {
  ScalablePair pair(1);
  const Context partner(pair.a, FI_RECV, 0);
  Node far({.port = 1});
  const fi_addr_t there = pair.a.insert(far.name());
  std::optional<Context> sender(std::in_place, pair.a, FI_TRANSMIT, 0);
  flush(*sender, there, far);
  sender->set_polling(Polling::Paused);
  std::list<Send> sends;
  std::list<Receive> receives;
  // More than may be under way at once.
  for (int i = 0; i < 24; ++i) {
    receives.emplace_back(far, Wanted{.size = 64 * kKiB});
    sends.emplace_back(*sender, there, Message{.size = 64 * kKiB});
  }
  std::atomic<bool> is_closed = false;
  std::thread closing([&] {
    sender->endpoint.close();
    for (Send& send : sends) send.overwrite();
    is_closed = true;
  });
  // The close waits for the peer to take what is under way.
  wait_until("the close", [&] { return is_closed.load(); });
  closing.join();
  let_traffic_pass(far);
  auto send = sends.begin();
  CHECK(receives.front().has_completed());
  for (const Receive& receive : receives) {
    if (receive.has_completed() && receive.await().error == 0)
      receive.buffer().expect(pattern(send->message().seed, 64 * kKiB));
    ++send;
  }
  far.endpoint.close();
}

Test(scalable, what_has_arrived_outlasts_the_partner_that_ends_the_connection) {
  ScalablePair pair(1);
  Context receiver(pair.a, FI_RECV, 0);
  Node far({.port = 1});
  const fi_addr_t back = far.insert(pair.a.name());
  Context sender(pair.a, FI_TRANSMIT, 0);
  const fi_addr_t there = pair.a.insert(far.name());
  const Send unmatched(sender, there, {.size = 2 * kMiB});
  flush(sender, there, far);
  const Send arrived(far, back, {.size = kEagerSize});
  {
    const Pause pauses[] = {Pause(sender), Pause(receiver)};
    arrived.expect_done();
    sender.endpoint.close();
  }
  Receive(receiver, {.size = kEagerSize}).expect(arrived.message());
}

Test(scalable, a_claim_ends_with_its_context) {
  ScalablePair pair(1);
  const Context partner(pair.b, FI_TRANSMIT, 0);
  Context sender(pair.a, FI_TRANSMIT, 0);
  Context receiver(pair.b, FI_RECV, 0);
  const Send send(sender, pair.to_b, {.size = 2 * kMiB, .tag = 7});
  flush(sender, pair.to_b, receiver);
  Peek(receiver, {.tag = 7, .flags = FI_CLAIM}).expect(send.message());
  receiver.endpoint.close();
  send.expect_done();
}

Test(scalable, each_context_has_its_own_flags_and_receives) {
  ScalablePair pair(2);
  NodeOptions selective = beside(pair.a);
  selective.bind_flags = FI_SELECTIVE_COMPLETION;
  Context silent(pair.a, FI_TRANSMIT, 0, selective);
  Context reported(pair.a, FI_TRANSMIT, 1);
  Context first(pair.b, FI_RECV, 0);
  Context second(pair.b, FI_RECV, 1);
  const Receive elsewhere(first, {.size = 8, .tag = 7});
  const Send unreported(silent, context_at(pair.to_b, 1), {.size = 8, .tag = 7});
  flush(silent, context_at(pair.to_b, 1), second);
  Peek(first, {.tag = 7}).expect_nothing();
  Peek(second, {.tag = 7}).expect(unreported.message());
  Receive(second, {.size = 8, .tag = 7}).expect(unreported.message());
  elsewhere.cancel();
  expect_message(reported, pair.to_b, first);

  uint64_t flags = FI_TRANSMIT | FI_COMPLETION;
  CHECK_EQ(fi_control(silent.endpoint.fid(), FI_SETOPSFLAG, &flags), 0);
  expect_message(silent, pair.to_b, first);
}

Test(scalable, a_context_that_joins_a_busy_partner_can_be_waited_for) {
  ScalablePair pair(1);
  Context sender(pair.a, FI_TRANSMIT, 0);
  Context far_sender(pair.b, FI_TRANSMIT, 0);
  Context far_receiver(pair.b, FI_RECV, 0);
  expect_message(sender, pair.to_b, far_receiver);

  NodeOptions waitable = beside(pair.a);
  waitable.wait = FI_WAIT_FD;
  Context receiver(pair.a, FI_RECV, 0, waitable);
  const Receive receive(receiver, {.size = 8});
  fid_t queue = receiver.rx().handle().fid();
  wait_until("a quiet queue", [&] {
    return fi_trywait(pair.a.fabric.get(), &queue, 1) == 0 && !becomes_readable(queue, 20);
  });
  const Send send(far_sender, pair.to_a, {.size = 8});
  CHECK(becomes_readable(queue, kPatienceMilliseconds));
  receive.expect(send);
}

Test(scalable, refuses_mistakes_and_goes_on) {
  Scalable scalable(2, {.stage = Stage::Opened});
  fid_ep* unused = nullptr;
  for (const int index : {-1, 2})
    CHECK_EQ(fi_tx_context(scalable.ep(), index, nullptr, &unused, nullptr), -FI_EINVAL);
  fi_tx_attr greedy{};
  greedy.caps = FI_RMA;
  CHECK_EQ(fi_tx_context(scalable.ep(), 0, &greedy, &unused, nullptr), -FI_EINVAL);
  CHECK_EQ(fi_scalable_ep_bind(scalable.ep(), scalable.tx().handle().fid(), FI_TRANSMIT),
           -FI_EINVAL);
  CHECK_EQ(fi_enable(scalable.ep()), -FI_ENOAV);

  CHECK_EQ(fi_enable(Context(scalable, FI_TRANSMIT, 1, beside(scalable, Stage::Opened)).ep()),
           -FI_ENOCQ);
  Context sender(scalable, FI_TRANSMIT, 1, beside(scalable, Stage::Bound));
  CHECK_EQ(fi_tx_context(scalable.ep(), 1, nullptr, &unused, nullptr), -FI_EBUSY);
  CHECK_EQ(fi_tinject(sender.ep(), nullptr, 0, 0, 0), -FI_EOPBADSTATE);
  CHECK_EQ(fi_enable(sender.ep()), -FI_ENOAV);
  CHECK_EQ(fi_scalable_ep_bind(scalable.ep(), scalable.av.fid(), 0), 0);
  CHECK_EQ(fi_enable(sender.ep()), 0);
  Context receiver(scalable, FI_RECV, 0);
  const fi_addr_t own = scalable.insert(scalable.name());
  for (fid_ep* wrong : {scalable.ep(), receiver.ep()})
    CHECK_EQ(fi_tinject(wrong, nullptr, 0, own, 0), -FI_ENOSYS);
  CHECK_EQ(fi_trecv(sender.ep(), nullptr, 0, nullptr, own, 0, 0, nullptr), -FI_ENOSYS);
  CHECK_EQ(fi_tinject(sender.ep(), nullptr, 0, context_at(own + 1, 1), 0), -FI_EINVAL);
  CHECK_EQ(scalable.endpoint.try_close(), -FI_EBUSY);
  expect_message(sender, own, receiver);

  scalable.info->ep_attr->rx_ctx_cnt = 257;
  CHECK_EQ(fi_scalable_ep(scalable.domain.get(), scalable.info.get(), &unused, nullptr),
           -FI_EINVAL);
  fi_av_attr too_many{};
  too_many.rx_ctx_bits = 33;
  fid_av* av = nullptr;
  CHECK_EQ(fi_av_open(scalable.domain.get(), &too_many, &av, nullptr), -FI_EINVAL);
}

Test(scalable, tells_a_context_what_it_has_got) {
  Scalable scalable(1);
  Context sender(scalable, FI_TRANSMIT, 0);
  Node receiver(beside(scalable, Stage::Queues));
  fi_rx_attr attributes{};
  attributes.caps = FI_TAGGED | FI_RECV;
  CHECK_EQ(fi_rx_context(scalable.ep(), 0, &attributes, receiver.endpoint.out(), nullptr), 0);
  CHECK_EQ(attributes.size, scalable.info->rx_attr->size);
  CHECK_EQ(fi_ep_bind(receiver.ep(), receiver.rx().handle().fid(), FI_RECV), 0);
  CHECK_EQ(fi_enable(receiver.ep()), 0);
  // Without FI_DIRECTED_RECV, a source means nothing.
  const Receive receive(receiver, {.size = 8, .tag = 7, .source = 99});
  receive.expect(Send(sender, scalable.insert(scalable.name()), {.size = 8, .tag = 7}));
}
