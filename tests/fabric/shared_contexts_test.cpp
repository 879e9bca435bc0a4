// Shared transmit and receive contexts of RDM endpoints.
#include <criterion/criterion.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_tagged.h>

#include "support/contexts.hpp"
#include "support/peek.hpp"
#include "support/ports.hpp"
#include "support/transfer.hpp"

using namespace support;

namespace {

// Two endpoints on one shared receive context, and a sender that knows both.
struct Funnel {
  explicit Funnel(const NodeOptions& options = {}) : shared(options) {}

  SharedReceives shared;
  Member members[2] = {{shared, {shared.endpoint.fid()}}, {shared, {shared.endpoint.fid()}}};
  Node sender{{.port = 1}};
  const fi_addr_t to[2] = {sender.insert(members[0].name()), sender.insert(members[1].name())};
};

}  // namespace

Test(shared_contexts, are_offered_but_not_with_directed_receives) {
  require_link();
  const Info hints = hints_for({.caps = FI_TAGGED, .shares_receives = true});
  hints->ep_attr->tx_ctx_cnt = FI_SHARED_CONTEXT;
  const Info entry = get_info(hints);
  CHECK_EQ(entry->ep_attr->tx_ctx_cnt & entry->ep_attr->rx_ctx_cnt, FI_SHARED_CONTEXT);
  CHECK_LE(1, std::min(entry->domain_attr->max_ep_stx_ctx, entry->domain_attr->max_ep_srx_ctx));
  hints->caps |= FI_DIRECTED_RECV;
  CHECK_EQ(get_info_status(hints), -FI_ENODATA);
}

Test(shared_contexts, a_transmit_context_gives_its_endpoints_its_completion_level) {
  Node host;
  Owned<fid_stx> shared;
  fi_tx_attr attributes{};
  attributes.msg_order = FI_ORDER_WAR;
  CHECK_EQ(fi_stx_context(host.domain.get(), &attributes, shared.out(), nullptr), -FI_EINVAL);
  attributes.msg_order = FI_ORDER_SAS;
  attributes.op_flags = FI_MATCH_COMPLETE;
  CHECK_EQ(fi_stx_context(host.domain.get(), &attributes, shared.out(), nullptr), 0);
  Member members[] = {{host, {shared.fid()}}, {host, {shared.fid()}}};
  CHECK_EQ(shared.try_close(), -FI_EBUSY);

  Node far({.port = 1});
  const fi_addr_t there = host.insert(far.name());
  for (Member& member : members) {
    const fi_addr_t back = far.insert(member.name());
    const Send send(member, there, {.size = 8});
    flush(member, there, far);
    flush(far, back, member);
    CHECK(!send.has_completed());
    CHECK_EQ(Receive(far, {.size = 8}).expect(send).source, back);
  }

  Node greedy(beside(host, Stage::Opened));
  CHECK_EQ(fi_ep_bind(greedy.ep(), shared.fid(), 0), 0);
  CHECK_EQ(fi_ep_bind(greedy.ep(), shared.fid(), 0), -FI_EINVAL);
  Node foreign({.stage = Stage::Opened});
  CHECK_EQ(fi_ep_bind(foreign.ep(), shared.fid(), 0), -FI_EINVAL);
}

Test(shared_contexts, a_message_to_any_endpoint_takes_the_oldest_receive) {
  Funnel funnel;
  const fi_addr_t source = funnel.shared.insert(funnel.sender.name());
  for (const Tag tag : kUntaggedAndTagged) {
    for (const size_t size : kSizeOfEachProtocol) {
      const Receive receives[] = {{funnel.shared, {.size = size, .tag = tag}},
                                  {funnel.shared, {.size = size, .tag = tag}}};
      CHECK_EQ(
          receives[0].expect(Send(funnel.sender, funnel.to[1], {.size = size, .tag = tag})).source,
          source);
      receives[1].expect(Send(funnel.sender, funnel.to[0], {.size = size, .tag = tag}));
    }
  }
}

Test(shared_contexts, a_receive_finds_what_waits_at_any_endpoint) {
  Funnel funnel;
  for (const size_t size : kSizeOfEachProtocol) {
    const Send first(funnel.sender, funnel.to[0], {.size = size, .tag = 1});
    const Send second(funnel.sender, funnel.to[1], {.size = size, .tag = 2});
    const Send third(funnel.sender, funnel.to[1], {.size = size, .tag = 2});
    for (const fi_addr_t member : funnel.to) flush(funnel.sender, member, funnel.shared);
    Peek(funnel.shared, {.tag = 3}).expect_nothing();
    Peek claimed(funnel.shared, {.tag = 2, .flags = FI_CLAIM});
    claimed.expect(second.message());
    Receive(funnel.shared, {.size = size, .tag = 2}).expect(third);
    Receive(funnel.shared, claimed.claim(size)).expect(second);
    Receive(funnel.shared, {.size = size, .tag = 1}).expect(first);
  }
}

Test(shared_contexts, a_receive_gets_the_message_that_a_peek_has_reported) {
  Funnel funnel;
  for (const size_t first : {1U, 0U}) {
    const Send peeked(funnel.sender, funnel.to[first], {.size = 8, .tag = 5});
    flush(funnel.sender, funnel.to[first], funnel.shared);
    Peek(funnel.shared, {.tag = 5}).expect(peeked.message());
    const Send later(
        funnel.sender, funnel.to[1 - first],
        {.size = kEagerSize, .tag = 5, .call = Call::Msg, .flags = FI_DELIVERY_COMPLETE});
    later.expect_done();
    Receive(funnel.shared, {.size = 8, .tag = 5}).expect(peeked);
    Receive(funnel.shared, {.size = kEagerSize, .tag = 5}).expect(later.message());
  }
}

Test(shared_contexts, a_receive_finds_what_waits_at_a_throttled_sender) {
  set_setting("FI_LAZYVERBS_UNEXPECTED_LIMIT", "64k");
  Funnel funnel;
  std::list<Send> sends;
  for (uint64_t tag = 0; tag < 100; ++tag) {
    sends.emplace_front(funnel.sender, funnel.to[tag % 2], Message{.size = kEagerSize, .tag = tag});
    poll_all();
  }
  for (const Send& send : sends)
    Receive(funnel.shared, {.size = kEagerSize, .tag = send.message().tag}).expect(send);
}

Test(shared_contexts, a_multi_receive_buffer_takes_messages_through_each_endpoint) {
  Funnel funnel;
  const size_t least = 100;
  CHECK_EQ(fi_setopt(funnel.shared.endpoint.fid(), FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &least,
                     sizeof least),
           0);
  const Receive whole(funnel.shared, {.size = 299, .call = Call::Msg, .flags = FI_MULTI_RECV});
  std::string bytes;
  for (const fi_addr_t member : funnel.to) {
    const Send send(funnel.sender, member, {.size = least});
    bytes += pattern(send.message().seed, least);
    CHECK_EQ(whole.await().flags & FI_MULTI_RECV, member == funnel.to[1] ? FI_MULTI_RECV : 0);
    send.expect_done();
  }
  whole.buffer().expect(bytes);
}

Test(shared_contexts, receives_outlast_an_endpoint_and_those_that_it_has_taken_end) {
  Funnel funnel;
  const Receive kept(funnel.shared, {.size = 8, .tag = 1});
  const Receive cancelled(funnel.shared, {.size = 8, .tag = 2});
  const Send large(funnel.sender, funnel.to[0], {.size = 2 * kMiB});
  flush(funnel.sender, funnel.to[0], funnel.shared);
  const Receive taken(funnel.shared, {.size = 2 * kMiB});
  funnel.members[0].endpoint.close();
  funnel.shared.rx().take(taken.context());
  funnel.sender.tx().take(large.context());
  cancelled.cancel();
  kept.expect(Send(funnel.sender, funnel.to[1], {.size = 8, .tag = 1}));
}

Test(shared_contexts, refuse_mistakes) {
  Funnel funnel;
  CHECK_EQ(fi_trecv(funnel.members[0].ep(), nullptr, 0, nullptr, FI_ADDR_UNSPEC, 0, 0, nullptr),
           -FI_EOPBADSTATE);
  CHECK_EQ(fi_tinject(funnel.shared.ep(), nullptr, 0, 0, 0), -FI_ENOSYS);
  CHECK_EQ(funnel.shared.endpoint.try_close(), -FI_EBUSY);
  Node foreign({.stage = Stage::Opened});
  CHECK_EQ(fi_ep_bind(foreign.ep(), funnel.shared.endpoint.fid(), 0), -FI_EINVAL);

  Owned<fid_ep> directed;
  CHECK_EQ(fi_srx_context(foreign.domain.get(), foreign.info->rx_attr, directed.out(), nullptr), 0);
  CHECK_EQ(fi_trecv(directed.get(), nullptr, 0, nullptr, 0, 0, 0, nullptr), -FI_EOPNOTSUPP);
}
