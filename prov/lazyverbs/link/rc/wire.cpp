#include "link/rc/wire.hpp"

#include <algorithm>

namespace lazyverbs::rc {
namespace {

ibv_send_wr request_for(ibv_wr_opcode opcode, RemoteMemory remote = {}) {
  ibv_send_wr request{};
  request.opcode = opcode;
  request.wr.rdma = {remote.address, static_cast<uint32_t>(remote.key)};
  return request;
}

}  // namespace

Wire::Wire(SharedQueues& queues, RcChannel& channel, Route& route, Timer& wake, QueuePair qp,
           uint32_t posted)
    : queues_(queues),
      staging_(queues.staging()),
      channel_(channel),
      route_(route),
      receives_(queues.shared_receives()),
      sends_(qp.get(), qp.send_depth(), queues.send_commons(), posted),
      qp_(std::move(qp)),
      events_(queues.pd().context(), qp_.get(), wake) {}

Wire::~Wire() {
  queues_.post_batch();
  queues_.wires().erase(qp_.number());
  if (own_receives_) queues_.release_own_receives();
}

Result<std::unique_ptr<Wire>> Wire::create(SharedQueues& queues, RcChannel& channel, Route& route,
                                           Timer& wake, uint32_t posted) {
  const PdRef& pd = queues.pd();
  const bool shared = queues.srq() != nullptr;
  const uint32_t depth =
      std::min(SharedQueues::kSendDepth, static_cast<uint32_t>(pd.context().limits().max_qp_wr));
  auto qp = QueuePair::create(pd, {.send_cq = queues.cq().get(),
                                   .receive_cq = queues.cq().get(),
                                   .srq = queues.srq(),
                                   .sends = depth,
                                   .receives = shared ? 0 : SharedQueues::kOwnReceiveDepth,
                                   .receive_parts = shared ? 0U : 1U});
  if (!qp) return qp.failure();
  std::unique_ptr<Wire> wire(new Wire(queues, channel, route, wake, qp.take(), posted));
  queues.wires().insert(wire->qp_.number(), *wire);
  if (shared) return wire;

  constexpr uint32_t kOwnRefillBatch = SharedQueues::kOwnReceiveDepth / 4;
  auto receives = std::make_unique<ReceiveQueue>(pd, wire->qp_.get(), kOwnRefillBatch);
  if (!queues.claim_own_receives()) return Failure{-FI_ENOSPC};
  wire->own_receives_ = std::move(receives);
  wire->receives_ = wire->own_receives_.get();
  if (const int error = wire->receives_->add_buffers(SharedQueues::kOwnReceiveDepth)) {
    return Failure{error};
  }
  return wire;
}

int Wire::send(Bytes header, IoSlice payload, Receipt receipt, unsigned flags) {
  const size_t size = header.size() + payload.size;
  if (size > inline_limit()) {
    ibv_send_wr request = request_for(IBV_WR_SEND);
    request.send_flags = flags;
    return sends_.post_copy(request, header, payload, receipt);
  }
  copy_bytes(staging(), header.data(), header.size());
  payload.copy_to(staging() + header.size());
  staging_.part.length = static_cast<uint32_t>(size);
  return sends_.post(staging_.request, flags | IBV_SEND_INLINE, receipt);
}

int Wire::read(MutableBytes into, const Pin* pin, RemoteMemory from, Receipt receipt) {
  ibv_send_wr request = request_for(IBV_WR_RDMA_READ, from);
  return pin == nullptr ? sends_.post_fetch(request, into, receipt)
                        : post_pinned(request, into, *pin, receipt);
}

int Wire::write(IoSlice from, const Pin* pin, RemoteMemory to, Receipt receipt) {
  ibv_send_wr request = request_for(IBV_WR_RDMA_WRITE, to);
  if (pin != nullptr) {
    return post_pinned(request, from.list->run_at(from.offset, from.size), *pin, receipt);
  }
  if (from.size > inline_limit()) return sends_.post_copy(request, {}, from, receipt);
  from.copy_to(staging());
  staging_.part.length = static_cast<uint32_t>(from.size);
  request.sg_list = &staging_.part;
  request.num_sge = 1;
  return sends_.post(request, IBV_SEND_INLINE, receipt);
}

int Wire::post_pinned(ibv_send_wr& request, Bytes range, const Pin& pin, Receipt receipt) {
  ibv_sge part{reinterpret_cast<uintptr_t>(range.data()), static_cast<uint32_t>(range.size()),
               pin.local_key()};
  request.sg_list = &part;
  request.num_sge = 1;
  const int error = sends_.post(request, 0, receipt);
  request.sg_list = nullptr;
  return error;
}

int Wire::send_hello() {
  ibv_send_wr request = request_for(IBV_WR_SEND);
  return sends_.post(request, 0, {});
}

void Wire::begin_drain() {
  queues_.post_batch();
  sends_.close_fast_path();
  if (own_receives_) own_receives_->stop_reposting();
  qp_.enter_error_state();
}

Wire::Drain Wire::drain_state() {
  if (!marked_ && !sends_.idle()) {
    marked_ = sends_.post_marker() != -FI_EAGAIN;
    sends_.close_fast_path();
  }
  if (!sends_.idle()) return Drain::Sending;
  const bool received_all =
      own_receives_ ? own_receives_->all_returned() : events_.seen(IBV_EVENT_QP_LAST_WQE_REACHED);
  return received_all ? Drain::Done : Drain::Receiving;
}

}  // namespace lazyverbs::rc
