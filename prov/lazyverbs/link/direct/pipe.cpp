#include "link/direct/pipe.hpp"

#include <arpa/inet.h>

#include <algorithm>

#include "base/log.hpp"
#include "base/settings.hpp"

namespace lazyverbs::direct {
namespace {

uint32_t at_most(size_t wanted, int limit) {
  return static_cast<uint32_t>(
      std::clamp<size_t>(wanted, 1, static_cast<size_t>(std::max(limit, 1))));
}

}  // namespace

Pipe::Pipe(std::shared_ptr<Hub> hub, const Demand& demand, const Plan& plan, QueuePair qp,
           uint32_t max_parts)
    : transmit_queue_(plan.reporter.transmit_queue()),
      receives_(plan.shared_receives),
      reporter_(plan.reporter),
      wake_(plan.wake),
      max_parts_(max_parts),
      hub_(std::move(hub)),
      demand_(demand),
      sends_(qp.get(), qp.send_depth(), hub_->send_commons()),
      number_(qp.number()),
      qp_(std::move(qp)) {
  request_.opcode = IBV_WR_SEND;
  request_.sg_list = &part_;
  request_.num_sge = 1;
  if (plan.type == IBV_QPT_RC && reporter_.receive_completion(0) != 0) {
    plain_queue_ = reporter_.receive_queue();
  }
}

Result<std::unique_ptr<Pipe>> Pipe::create(const PdRef& pd, Hubs& hubs, const Plan& plan) {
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
                       .send_parts = at_most(IoList::kMaxParts, limits.max_sge),
                       .receive_parts = at_most(IoList::kMaxParts + is_datagram, limits.max_sge)};
  const Demand demand{shape.sends + shape.receives, shared,
                      shared != nullptr ? shared->depth() : 0};
  auto hub = hubs.join(pd, plan.reporter, demand);
  if (!hub) return hub.failure();
  const auto release = [&](Hub* claimed) { claimed->release(demand); };
  std::unique_ptr<Hub, decltype(release)> claim(hub->get(), release);

  shape.send_cq = shape.receive_cq = (*hub)->cq();
  auto qp = QueuePair::create(pd, shape);
  if (!qp) return qp.failure();
  std::unique_ptr<Pipe> pipe(new Pipe(*hub, demand, plan, qp.take(), shape.send_parts));
  [[maybe_unused]] const Hub* now_the_pipes = claim.release();
  pipe->max_message_ = is_datagram ? size_t{128} << port->active_mtu : port->max_msg_sz;
  pipe->events_ = std::make_unique<AsyncEvents>(pd.context(), pipe->qp_.get(), plan.wake);
  (*hub)->pipes().insert(pipe->number_, *pipe);
  if (shared != nullptr) return pipe;

  pipe->own_receives_ = std::make_unique<Receives>(pd, shape.receives, shape.receive_parts);
  pipe->receives_ = pipe->own_receives_.get();
  pipe->receives_->post_to(pipe->qp_.get());
  if (const int error = is_datagram ? pipe->receives_->expect_datagrams() : 0)
    return Failure{error};
  return pipe;
}

Pipe::~Pipe() {
  broken_ = true;
  fall_silent();
  events_.reset();
  qp_ = {};
  // Some devices keep a destroyed QP's completions, which point at our records.
  hub_->catch_up();
  hub_->pipes().erase(number_);
  hub_->release(demand_);
}

int Pipe::post(ibv_send_wr request, const Buffer& buffer, Receipt receipt) {
  // A caller that only retries, and reads no queue, must get through in the end.
  if (!sends_.has_room()) hub_->catch_up();
  if (!sends_.has_room()) return -FI_EAGAIN;
  const int error = post_with_room(request, buffer, receipt);
  if (error == -FI_EAGAIN) hub_->progress();
  if (error == 0 || error == -FI_EAGAIN) return error;
  return report_refusal(qp_.pd().context().name(), "a request", -error);
}

int Pipe::post_with_room(ibv_send_wr& request, const Buffer& buffer, Receipt receipt) {
  const bool is_read = request.opcode == IBV_WR_RDMA_READ;
  const size_t size = buffer.bytes.size();
  const uint32_t max_parts =
      is_read ? at_most(max_parts_, qp_.pd().context().limits().max_sge_rd) : max_parts_;
  std::array<ibv_sge, IoList::kMaxParts> parts = buffer.parts;
  request.sg_list = parts.data();
  request.num_sge = static_cast<int>(buffer.part_count);
  const bool fits = buffer.part_count <= max_parts;
  if (!is_read && size <= kCopiedSize) {
    // Some drivers inline only the first part.
    if (buffer.part_count <= 1 && size <= qp_.inline_limit()) {
      return sends_.post(request, request.send_flags | IBV_SEND_INLINE, receipt);
    }
    return sends_.post_copy(request, {}, IoSlice::all_of(buffer.bytes), receipt);
  }
  if (fits) return sends_.post(request, request.send_flags, receipt);

  auto detour =
      Detour::create(qp_.pd(), buffer.bytes, is_read ? Slab::Use::ReadTarget : Slab::Use::Local);
  if (!detour) return detour.error();
  if (!is_read) detour->gather();
  parts[0] = detour->part();
  request.num_sge = 1;
  detours_.push_back(detour.take());
  receipt.flags = receipt.unmarked_flags() | Receipt::kTracked | Receipt::kPrivate;
  const int error = sends_.post(request, request.send_flags, receipt);
  if (error != 0) detours_.pop_back();
  return error;
}

int Pipe::fetch_word(ibv_send_wr request, void* result, Receipt receipt) {
  if (!sends_.has_room()) hub_->catch_up();
  auto* word = static_cast<std::byte*>(result != nullptr ? result : &unused_result_);
  const int error = sends_.post_fetch(request, {word, sizeof(uint64_t)}, receipt);
  if (error == -FI_EAGAIN) hub_->progress();
  return error;
}

void Pipe::note_failure(const ibv_wc& completion) {
  const bool flushed = completion.status == IBV_WC_WR_FLUSH_ERR;
  const bool is_own_fault = !flushed && SendQueue::is_send(completion);
  // A flushed receive may be polled ahead of the request that caused it.
  if (is_own_fault) at_fault_ = true;
  if (broken_) return;
  if (!flushed) {
    LV_WARN(EP_DATA, "%s: %s; check the keys, ranges and sizes on both sides, and the peer",
            qp_.pd().context().name(), ibv_wc_status_str(completion.status));
  }
  if (qp_.get()->qp_type == IBV_QPT_UD && (!flushed || SendQueue::is_send(completion))) {
    // A datagram QP goes on receiving, and sends again when it is told to.
    if (is_own_fault) qp_.resume_sending();
    return;
  }
  broken_ = true;
  wake_.arm({});
}

void Pipe::complete_other(const ibv_wc& completion) noexcept {
  const bool is_send = SendQueue::is_send(completion);
  if (abandoned_ && (is_send || own_receives_)) return;
  if (!is_send) return complete_receive(completion);
  const SendQueue::Outcome outcome = sends_.retire(completion);
  const bool failed = completion.status != IBV_WC_SUCCESS;
  if ((outcome.receipt.flags & Receipt::kPrivate) != 0) {
    if (!failed && (outcome.receipt.flags & FI_READ) != 0) detours_.front().scatter(SIZE_MAX);
    detours_.pop_front();
  }
  if (failed) note_failure(completion);
  if (outcome.reported)
    report(outcome.receipt, failed ? error_of(completion.status) : 0, completion.status);
}

void Pipe::report(Receipt receipt, int error, int device_status) {
  if (silent_) return;
  if (error == 0) return reporter_.transmitted(receipt.context, receipt.unmarked_flags());
  // The verbs provider reports no failed inject, and its clients use any entry's context unchecked.
  // The end of the connection tells them enough.
  const bool is_anonymous = receipt.context == nullptr && (receipt.flags & FI_COMPLETION) == 0;
  if (is_anonymous && (error == -FI_ECANCELED || settings().layering)) return;
  reporter_.transmit_failed(receipt.context, receipt.unmarked_flags(), error, device_status);
}

void Pipe::complete_receive(const ibv_wc& completion) {
  Receives::Record& record = Receives::Record::of(completion);
  Completion entry{record.context, FI_MSG | FI_RECV, 0, nullptr, 0, 0};
  const bool failed = completion.status != IBV_WC_SUCCESS;
  const bool is_write = !failed && completion.opcode == IBV_WC_RECV_RDMA_WITH_IMM;
  if (!failed) entry.len = completion.byte_len - receives_->header_size();
  if (is_write) entry.flags = FI_RMA | FI_REMOTE_WRITE | FI_COMPLETION;
  if (!failed && (completion.wc_flags & IBV_WC_WITH_IMM) != 0) {
    entry.flags |= FI_REMOTE_CQ_DATA;
    entry.data = ntohl(completion.imm_data);
  }
  entry.flags |= reporter_.receive_completion(record.flags);
  receives_->finish(record, is_write ? 0 : entry.len);
  if (failed) note_failure(completion);
  // A shared queue's receive is no operation of this endpoint's, and must end all the same.
  if (silent_ && own_receives_) return;
  failed ? reporter_.receive_failed({.entry = entry,
                                     .error = error_of(completion.status),
                                     .device_status = completion.status})
         : reporter_.received(entry, FI_ADDR_NOTAVAIL);
}

void Pipe::stop() {
  broken_ = true;
  qp_.enter_error_state();
}

bool Pipe::flush(FlushMark& mark) {
  hub_->catch_up();
  if (broken_ || sends_.idle()) return true;
  // Every datagram is signalled.
  return qp_.get()->qp_type == IBV_QPT_RC && sends_.flush(mark) != -FI_EAGAIN;
}

bool Pipe::is_drained() {
  // Asked before polling, so that the poll takes whatever came ahead of the event.
  const bool took_last_shared = events_->seen(IBV_EVENT_QP_LAST_WQE_REACHED);
  hub_->catch_up();
  const bool received_all = own_receives_ ? own_receives_->is_empty() : took_last_shared;
  // Unsignalled sends that succeeded are known to be done only through a later one.
  return abandoned_ || (received_all && (sends_.idle() || sends_.flush(drain_mark_) != -FI_EAGAIN));
}

void Pipe::abandon() {
  hub_->catch_up();
  const auto posted = own_receives_ && !abandoned_ ? own_receives_->outstanding()
                                                   : std::vector<Receives::Record*>();
  for (Receives::Record* record : posted) {
    ibv_wc flushed{};
    flushed.wr_id = reinterpret_cast<uintptr_t>(record);
    flushed.status = IBV_WC_WR_FLUSH_ERR;
    complete_receive(flushed);
  }
  sends_.abandon([this](Receipt receipt) { cancel(receipt); });
  abandoned_ = true;
  plain_queue_ = nullptr;
}

}  // namespace lazyverbs::direct
