#include "transport/rc/qp.hpp"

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

Qp::Qp(SharedQueues& queues, Ep& ep, Route& route, Timer& wake, QueuePair handle, uint32_t posted)
    : queues_(queues),
      staging_(queues.staging()),
      ep_(ep),
      route_(route),
      receives_(queues.shared_receives()),
      sends_(handle.get(), handle.send_depth(), queues.tx_resources(), posted),
      handle_(std::move(handle)),
      events_(queues.pd().context(), handle_.get(), wake) {}

Qp::~Qp() {
  queues_.post_batch();
  queues_.qps().erase(handle_.number());
  if (own_receives_) queues_.release_own_receives();
}

Result<std::unique_ptr<Qp>> Qp::create(SharedQueues& queues, Ep& ep, Route& route, Timer& wake,
                                       uint32_t posted) {
  const PdRef& pd = queues.pd();
  const bool shared = queues.srq() != nullptr;
  const uint32_t depth =
      std::min(SharedQueues::kSendDepth, static_cast<uint32_t>(pd.context().limits().max_qp_wr));
  auto handle = QueuePair::create(pd, {.send_cq = queues.cq().get(),
                                       .receive_cq = queues.cq().get(),
                                       .srq = queues.srq(),
                                       .sends = depth,
                                       .receives = shared ? 0 : SharedQueues::kOwnReceiveDepth,
                                       .receive_parts = shared ? 0U : 1U});
  if (!handle) return handle.failure();
  std::unique_ptr<Qp> qp(new Qp(queues, ep, route, wake, handle.take(), posted));
  queues.qps().insert(qp->handle_.number(), *qp);
  if (shared) return qp;

  constexpr uint32_t kOwnRefillBatch = SharedQueues::kOwnReceiveDepth / 4;
  auto receives = std::make_unique<ReceiveQueue>(pd, qp->handle_.get(), kOwnRefillBatch);
  if (!queues.claim_own_receives()) return Failure{-FI_ENOSPC};
  qp->own_receives_ = std::move(receives);
  qp->receives_ = qp->own_receives_.get();
  if (const int error = qp->receives_->add_buffers(SharedQueues::kOwnReceiveDepth)) {
    return Failure{error};
  }
  return qp;
}

int Qp::send(Bytes header, IoSlice payload, Completion completion, unsigned flags) {
  const size_t size = header.size() + payload.size;
  if (size > inline_limit()) {
    ibv_send_wr request = request_for(IBV_WR_SEND);
    request.send_flags = flags;
    return sends_.post_copy(request, header, payload, completion);
  }
  copy_bytes(staging(), header.data(), header.size());
  payload.copy_to(staging() + header.size());
  staging_.part.length = static_cast<uint32_t>(size);
  return sends_.post(staging_.request, flags | IBV_SEND_INLINE, completion);
}

int Qp::get(MutableBytes into, const MemHandle* memh, RemoteMemory from, Completion completion) {
  ibv_send_wr request = request_for(IBV_WR_RDMA_READ, from);
  return memh == nullptr ? sends_.post_fetch(request, into, completion)
                         : post_pinned(request, into, *memh, completion);
}

int Qp::put(IoSlice from, const MemHandle* memh, RemoteMemory to, Completion completion) {
  ibv_send_wr request = request_for(IBV_WR_RDMA_WRITE, to);
  if (memh != nullptr) {
    return post_pinned(request, from.list->run_at(from.offset, from.size), *memh, completion);
  }
  if (from.size > inline_limit()) return sends_.post_copy(request, {}, from, completion);
  from.copy_to(staging());
  staging_.part.length = static_cast<uint32_t>(from.size);
  request.sg_list = &staging_.part;
  request.num_sge = 1;
  return sends_.post(request, IBV_SEND_INLINE, completion);
}

int Qp::post_pinned(ibv_send_wr& request, Bytes range, const MemHandle& memh,
                    Completion completion) {
  ibv_sge part{reinterpret_cast<uintptr_t>(range.data()), static_cast<uint32_t>(range.size()),
               memh.local_key()};
  request.sg_list = &part;
  request.num_sge = 1;
  const int error = sends_.post(request, 0, completion);
  request.sg_list = nullptr;
  return error;
}

int Qp::send_first() {
  ibv_send_wr request = request_for(IBV_WR_SEND);
  return sends_.post(request, 0, {});
}

void Qp::begin_drain() {
  queues_.post_batch();
  sends_.close_fast_path();
  if (own_receives_) own_receives_->stop_reposting();
  handle_.enter_error_state();
}

Qp::Drain Qp::drain_state() {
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
