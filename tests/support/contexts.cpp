#include "support/contexts.hpp"

#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>

#include "support/user.hpp"

namespace support {
namespace {

NodeOptions up_to_queues(NodeOptions options) {
  options.stage = Stage::Queues;
  return options;
}

NodeOptions for_scalable(NodeOptions options) {
  options.caps |= FI_NAMED_RX_CTX;
  options.context_bits = kContextBits;
  return up_to_queues(options);
}

NodeOptions for_shared_receives(NodeOptions options) {
  options.caps &= ~FI_DIRECTED_RECV;
  options.shares_receives = true;
  return up_to_queues(options);
}

Info entry_of(const Node& owner) {
  fi_info* copy = nullptr;
  // Without its NIC, which a copy that fails would close.
  fi_info plain = *owner.info.get();
  plain.nic = nullptr;
  insist("fi_dupinfo", [&] { return (copy = fi_dupinfo(&plain)) != nullptr ? 0 : -FI_ENOMEM; });
  return Info(copy);
}

NodeOptions with_queues_of(Node& owner) {
  NodeOptions options = beside(owner, Stage::Bound);
  options.sharing = Sharing::Queues;
  return options;
}

}  // namespace

NodeOptions beside(Node& owner, Stage stage) {
  NodeOptions options = owner.options;
  options.sharing = Sharing::Av;
  options.owner = &owner;
  options.stage = stage;
  options.has_eq = false;
  return options;
}

Scalable::Scalable(size_t contexts, NodeOptions wanted) : Node(for_scalable(wanted)) {
  open(contexts, wanted.stage);
}

Scalable::Scalable(size_t contexts, NodeOptions wanted, Info chosen)
    : Node(for_scalable(wanted), std::move(chosen)) {
  open(contexts, wanted.stage);
}

void Scalable::open(size_t contexts, Stage stage) {
  open_av();
  info->ep_attr->tx_ctx_cnt = info->ep_attr->rx_ctx_cnt = contexts;
  insist("fi_scalable_ep",
         [&] { return fi_scalable_ep(domain.get(), info.get(), endpoint.out(), nullptr); });
  if (stage >= Stage::Bound)
    insist("binding the AV", [&] { return fi_scalable_ep_bind(ep(), av.fid(), 0); });
  if (stage == Stage::Enabled) insist("fi_enable", [&] { return fi_enable(ep()); });
}

Context::Context(Scalable& owner, uint64_t direction, int index, const NodeOptions& wanted)
    : Node(up_to_queues(wanted), entry_of(owner)) {
  add_locked_memory_for_endpoint();
  insist("opening a context", [&] {
    return direction == FI_TRANSMIT
               ? fi_tx_context(owner.ep(), index, nullptr, endpoint.out(), nullptr)
               : fi_rx_context(owner.ep(), index, nullptr, endpoint.out(), nullptr);
  });
  if (wanted.stage >= Stage::Bound)
    insist("binding a CQ",
           [&] { return fi_ep_bind(ep(), tx().handle().fid(), direction | options.bind_flags); });
  if (wanted.stage == Stage::Enabled) insist("fi_enable", [&] { return fi_enable(ep()); });
}

SharedReceives::SharedReceives(NodeOptions wanted) : Node(for_shared_receives(wanted)) { open(); }

SharedReceives::SharedReceives(NodeOptions wanted, Info chosen)
    : Node(for_shared_receives(wanted), std::move(chosen)) {
  open();
}

void SharedReceives::open() {
  open_av();
  insist("fi_srx_context",
         [&] { return fi_srx_context(domain.get(), info->rx_attr, endpoint.out(), nullptr); });
}

Member::Member(Node& owner, std::initializer_list<fid_t> contexts)
    : Node(with_queues_of(owner), entry_of(owner)) {
  for (fid_t context : contexts)
    insist("binding a context", [&] { return fi_ep_bind(ep(), context, 0); });
  insist("fi_enable", [&] { return fi_enable(ep()); });
}

}  // namespace support
