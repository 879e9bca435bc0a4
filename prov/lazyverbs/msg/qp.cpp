#include "msg/qp.hpp"

#include <arpa/inet.h>

#include "util/log.hpp"
#include "util/settings.hpp"

namespace lazyverbs::msg {
namespace {

uint32_t at_most(size_t wanted, int limit) {
  return static_cast<uint32_t>(
      std::clamp<size_t>(wanted, 1, static_cast<size_t>(std::max(limit, 1))));
}

}  // namespace

Qp::Qp(std::shared_ptr<DeviceCq> device_cq, const Demand& demand, const Plan& plan,
       QueuePair handle, uint32_t max_parts)
    : transmit_queue_(plan.reporter.transmit_queue()),
      receives_(plan.shared_receives),
      reporter_(plan.reporter),
      wake_(plan.wake),
      max_parts_(max_parts),
      device_cq_(std::move(device_cq)),
      demand_(demand),
      number_(handle.number()),
      verbs_(std::move(handle), device_cq_->tx_resources(), plan.wake) {
  request_.opcode = IBV_WR_SEND;
  request_.sg_list = &part_;
  request_.num_sge = 1;
  if (plan.type == IBV_QPT_RC && reporter_.receive_completion(0) != 0) {
    plain_queue_ = reporter_.receive_queue();
  }
}

Result<std::unique_ptr<Qp>> Qp::create(const PdRef& pd, DeviceCqs& device_cqs, const Plan& plan) {
  const ibv_device_attr& limits = pd.context().limits();
  auto port = pd.query_port();
  if (!port) return port.failure();
  const bool is_datagram = plan.type == IBV_QPT_UD;
  const Receives* shared = plan.shared_receives;
  const int deepest = std::min(limits.max_qp_wr, limits.max_cqe / 2);
  QueuePairShape shape{.type = plan.type,
                       .srq = shared != nullptr ? shared->shared_queue() : nullptr,
                       .sends = at_most(plan.sends, deepest),
                       .receives = shared != nullptr ? 0 : at_most(plan.receives, deepest),
                       .send_parts = at_most(IoVec::kMaxParts, limits.max_sge),
                       .receive_parts = at_most(IoVec::kMaxParts + is_datagram, limits.max_sge)};
  const Demand demand{shape.sends + shape.receives, shared,
                      shared != nullptr ? shared->depth() : 0};
  auto device_cq = device_cqs.join(pd, plan.reporter, demand);
  if (!device_cq) return device_cq.failure();
  const auto release = [&](DeviceCq* claimed) { claimed->release(demand); };
  std::unique_ptr<DeviceCq, decltype(release)> claim(device_cq->get(), release);

  shape.send_cq = shape.receive_cq = (*device_cq)->cq();
  auto handle = QueuePair::create(pd, shape);
  if (!handle) return handle.failure();
  std::unique_ptr<Qp> qp(new Qp(*device_cq, demand, plan, handle.take(), shape.send_parts));
  [[maybe_unused]] const DeviceCq* now_the_qps = claim.release();
  qp->max_message_ = is_datagram ? size_t{128} << port->active_mtu : port->max_msg_sz;
  (*device_cq)->qps().insert(qp->number_, *qp);
  if (shared != nullptr) return qp;

  qp->own_receives_ = std::make_unique<Receives>(pd, shape.receives, shape.receive_parts);
  qp->receives_ = qp->own_receives_.get();
  qp->receives_->post_to(qp->handle().get());
  if (const int error = is_datagram ? qp->receives_->expect_datagrams() : 0) return Failure{error};
  return qp;
}

Qp::~Qp() {
  broken_ = true;
  fall_silent();
  verbs_.destroy();
  // Some devices keep a destroyed QP's completions, which point at our records.
  device_cq_->drain();
  device_cq_->qps().erase(number_);
  device_cq_->release(demand_);
}

int Qp::post(ibv_send_wr request, const Buffer& buffer, Completion comp) {
  // A caller that only retries, and reads no queue, must get through in the end.
  if (!sends().has_room()) device_cq_->drain();
  if (!sends().has_room()) return -FI_EAGAIN;
  const int error = post_with_room(request, buffer, comp);
  if (error == -FI_EAGAIN) device_cq_->progress();
  if (error == 0 || error == -FI_EAGAIN) return error;
  return report_refusal(handle().pd().context().name(), "a request", -error);
}

int Qp::post_with_room(ibv_send_wr& request, const Buffer& buffer, Completion comp) {
  const bool is_read = request.opcode == IBV_WR_RDMA_READ;
  const size_t size = buffer.bytes.size();
  const uint32_t max_parts =
      is_read ? at_most(max_parts_, handle().pd().context().limits().max_sge_rd) : max_parts_;
  std::array<ibv_sge, IoVec::kMaxParts> parts = buffer.parts;
  request.sg_list = parts.data();
  request.num_sge = static_cast<int>(buffer.part_count);
  const bool fits = buffer.part_count <= max_parts;
  if (!is_read && size <= kCopiedSize && !buffer.bytes.has_device_part()) {
    // Some drivers inline only the first part.
    if (buffer.part_count <= 1 && size <= handle().inline_limit()) {
      return sends().post(request, request.send_flags | IBV_SEND_INLINE, comp);
    }
    return sends().post_copy(request, {}, IoSlice::all_of(buffer.bytes), comp);
  }
  if (fits) return sends().post(request, request.send_flags, comp);

  auto bounce =
      SgeBounce::create(handle().pd(), buffer.bytes,
                        is_read ? RegisteredBuffer::Use::ReadTarget : RegisteredBuffer::Use::Local);
  if (!bounce) return bounce.error();
  if (const int error = is_read ? 0 : bounce->gather()) return error;
  parts[0] = bounce->part();
  request.num_sge = 1;
  bounces_.push_back(bounce.take());
  comp.flags = comp.unmarked_flags() | Completion::kTracked | Completion::kPrivate;
  const int error = sends().post(request, request.send_flags, comp);
  if (error != 0) bounces_.pop_back();
  return error;
}

int Qp::fetch_word(ibv_send_wr request, void* result, Completion comp) {
  if (!sends().has_room()) device_cq_->drain();
  auto* word = static_cast<std::byte*>(result != nullptr ? result : &unused_result_);
  const int error = sends().post_fetch(request, {word, sizeof(uint64_t)}, comp);
  if (error == -FI_EAGAIN) device_cq_->progress();
  return error;
}

void Qp::note_failure(const ibv_wc& wc) {
  const bool flushed = wc.status == IBV_WC_WR_FLUSH_ERR;
  const bool is_own_fault = !flushed && SendQueue::is_send(wc);
  // A flushed receive may be polled ahead of the request that caused it.
  if (is_own_fault) at_fault_ = true;
  if (broken_) return;
  if (!flushed) {
    LV_WARN(EP_DATA, "%s: %s; check the keys, ranges and sizes on both sides, and the peer",
            handle().pd().context().name(), ibv_wc_status_str(wc.status));
  }
  if (handle().get()->qp_type == IBV_QPT_UD && (!flushed || SendQueue::is_send(wc))) {
    // A datagram QP goes on receiving, and sends again when it is told to.
    if (is_own_fault) handle().resume_sending();
    return;
  }
  broken_ = true;
  wake_.arm({});
}

void Qp::complete_other(const ibv_wc& wc) noexcept {
  const bool is_send = SendQueue::is_send(wc);
  if (abandoned_ && (is_send || own_receives_)) return;
  if (!is_send) return complete_receive(wc);
  const SendQueue::Outcome outcome = sends().retire(wc);
  const bool failed = wc.status != IBV_WC_SUCCESS;
  int error = failed ? error_of(wc.status) : 0;
  if (outcome.comp.is_private()) {
    if (!failed && (outcome.comp.flags & FI_READ) != 0) error = bounces_.front().scatter(SIZE_MAX);
    bounces_.pop_front();
  }
  if (failed) note_failure(wc);
  if (outcome.reported) report(outcome.comp, error, wc.status);
}

void Qp::report(Completion comp, int error, int device_status) {
  if (silent_) return;
  if (error == 0) return reporter_.transmitted(comp.context, comp.unmarked_flags());
  // The verbs provider reports no failed inject, and its clients use any entry's context unchecked.
  // The end of the connection tells them enough.
  const bool is_anonymous = comp.context == nullptr && (comp.flags & FI_COMPLETION) == 0;
  if (is_anonymous && (error == -FI_ECANCELED || settings().layering)) return;
  reporter_.transmit_failed(comp.context, comp.unmarked_flags(), error, device_status);
}

void Qp::complete_receive(const ibv_wc& wc) {
  Receives::Record& record = Receives::Record::of(wc);
  CqEntry entry{record.context, FI_MSG | FI_RECV, 0, nullptr, 0, 0};
  const bool failed = wc.status != IBV_WC_SUCCESS;
  const bool is_write = !failed && wc.opcode == IBV_WC_RECV_RDMA_WITH_IMM;
  if (!failed) entry.len = wc.byte_len - receives_->header_size();
  if (is_write) entry.flags = FI_RMA | FI_REMOTE_WRITE | FI_COMPLETION;
  if (!failed && (wc.wc_flags & IBV_WC_WITH_IMM) != 0) {
    entry.flags |= FI_REMOTE_CQ_DATA;
    entry.data = ntohl(wc.imm_data);
  }
  entry.flags |= reporter_.receive_completion(record.flags);
  const int copy_error = receives_->finish(record, is_write ? 0 : entry.len);
  const int error = failed ? error_of(wc.status) : copy_error;
  if (failed) note_failure(wc);
  // A shared queue's receive is no operation of this endpoint's, and must end all the same.
  if (silent_ && own_receives_) return;
  error != 0
      ? reporter_.receive_failed({.entry = entry, .error = error, .device_status = wc.status})
      : reporter_.received(entry, FI_ADDR_NOTAVAIL);
}

void Qp::stop() {
  broken_ = true;
  verbs_.begin_drain();
}

bool Qp::flush(FlushMark& mark) {
  device_cq_->drain();
  if (broken_ || sends().idle()) return true;
  // Every datagram is signalled.
  return handle().get()->qp_type == IBV_QPT_RC && sends().flush(mark) != -FI_EAGAIN;
}

bool Qp::is_drained() {
  const auto poll = [this] { device_cq_->drain(); };
  if (abandoned_) return poll(), true;
  return verbs_.drain(poll, [this] { return own_receives_->is_empty(); }) == VerbsQp::Drain::Done;
}

void Qp::abandon() {
  device_cq_->drain();
  const auto posted = own_receives_ && !abandoned_ ? own_receives_->outstanding()
                                                   : std::vector<Receives::Record*>();
  for (Receives::Record* record : posted) {
    ibv_wc flushed{};
    flushed.wr_id = reinterpret_cast<uintptr_t>(record);
    flushed.status = IBV_WC_WR_FLUSH_ERR;
    complete_receive(flushed);
  }
  sends().abandon([this](Completion comp) { cancel(comp); });
  abandoned_ = true;
  plain_queue_ = nullptr;
}

}  // namespace lazyverbs::msg
