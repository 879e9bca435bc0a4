#include "transport/rc/qp.hpp"

namespace lazyverbs::rc {
namespace {

ibv_send_wr request_for(ibv_wr_opcode opcode, RemoteMemory remote = {}) {
  ibv_send_wr request{};
  request.opcode = opcode;
  request.wr.rdma = {remote.address, static_cast<uint32_t>(remote.key)};
  return request;
}

ibv_sge part_for(Bytes range, const MemHandle& memh) {
  return {reinterpret_cast<uintptr_t>(range.data()), static_cast<uint32_t>(range.size()),
          memh.local_key()};
}

}  // namespace

Qp::Qp(SharedQueues& queues, Ep& ep, Route& route, Timer& wake, QueuePair handle, uint32_t posted)
    : queues_(queues),
      staging_(queues.staging_for(handle)),
      ep_(ep),
      route_(route),
      receives_(queues.shared_receives()),
      verbs_(std::move(handle), queues.tx_resources(), wake, posted, queues.sends_kept()) {}

Qp::~Qp() {
  queues_.post_batch();
  if (handle()) queues_.qps().erase(handle().number());
  if (own_receives_) queues_.release_own_receives();
}

Result<std::unique_ptr<Qp>> Qp::create(SharedQueues& queues, Ep& ep, Route& route, Timer& wake,
                                       QueuePair handle, uint32_t posted) {
  std::unique_ptr<Qp> qp(new Qp(queues, ep, route, wake, std::move(handle), posted));
  queues.qps().insert(qp->handle().number(), *qp);
  if (queues.srq() != nullptr) return qp;

  auto receives = std::make_unique<ReceiveQueue>(queues.pd(), queues.buffers(), qp->handle().get());
  if (!queues.claim_own_receives()) return Failure{-FI_ENOSPC};
  qp->own_receives_ = std::move(receives);
  qp->receives_ = qp->own_receives_.get();
  if (const int error = qp->receives_->add_buffers(SharedQueues::kOwnReceiveDepth, 0)) {
    return Failure{error};
  }
  return qp;
}

int Qp::send(Bytes header, IoSlice payload, Completion comp, unsigned flags) {
  const size_t size = header.size() + payload.size;
  if (size - 1 >= handle().inline_limit()) return send_large(header, payload, comp, flags);
  copy_bytes(staging_.packet.data(), header.data(), header.size());
  payload.copy_to(staging_.packet.data() + header.size());
  staging_.part.length = static_cast<uint32_t>(size);
  return sends().post(staging_.request, flags | IBV_SEND_INLINE, comp);
}

// Or one of no bytes.
int Qp::send_large(Bytes header, IoSlice payload, Completion comp, unsigned flags) {
  ibv_send_wr request = request_for(IBV_WR_SEND);
  request.send_flags = flags;
  // To some adapters, a part of no bytes means 2 GiB.
  if (header.empty() && payload.size == 0) return sends().post(request, flags, comp);
  if (payload.desc != nullptr && payload.size != 0 && queues_.gathers() && sends().has_room()) {
    const Bytes run = payload.list->run_at(payload.offset, payload.size);
    auto memh = run.size() == payload.size
                    ? queues_.mr_cache().reg_if_reused(queues_.pd(), run, payload.desc)
                    : std::nullopt;
    if (memh) return sends().post_gather(request, header, run, memh->take(), comp);
  }
  return sends().post_copy(request, header, payload, comp);
}

int Qp::get(MutableBytes into, const MemHandle* memh, RemoteMemory from, Completion comp) {
  ibv_send_wr request = request_for(IBV_WR_RDMA_READ, from);
  return memh == nullptr ? sends().post_fetch(request, into, comp)
                         : transfer(false, part_for(into, *memh), from, comp);
}

int Qp::put(IoSlice from, const MemHandle* memh, RemoteMemory to, Completion comp, unsigned flags) {
  if (memh != nullptr)
    return transfer(true, part_for(from.list->run_at(from.offset, from.size), *memh), to, comp,
                    flags);
  ibv_send_wr request = request_for(IBV_WR_RDMA_WRITE, to);
  if (from.size > handle().inline_limit()) return sends().post_copy(request, {}, from, comp);
  from.copy_to(staging_.packet.data());
  staging_.part.length = static_cast<uint32_t>(from.size);
  request.sg_list = &staging_.part;
  request.num_sge = 1;
  return sends().post(request, flags | IBV_SEND_INLINE, comp);
}

int Qp::transfer(bool is_write, ibv_sge local, RemoteMemory remote, Completion comp,
                 unsigned flags) {
  ibv_send_wr request = request_for(is_write ? IBV_WR_RDMA_WRITE : IBV_WR_RDMA_READ, remote);
  request.sg_list = &local;
  request.num_sge = 1;
  return sends().post(request, flags, comp);
}

QueuePair Qp::abandon() {
  begin_drain();
  queues_.qps().erase(handle().number());
  return verbs_.release();
}

void Qp::begin_drain() {
  queues_.post_batch();
  if (own_receives_) own_receives_->stop_reposting();
  verbs_.begin_drain();
}

}  // namespace lazyverbs::rc
