#include "verbs/batch.hpp"

namespace lazyverbs {

ibv_send_wr& Batch::add_copy(ibv_qp* qp, const ibv_send_wr& request, bool is_inline) {
  Entry& entry = add(qp);
  ibv_send_wr* const next = entry.request.next;
  entry.request = request;
  entry.request.next = next;
  entry.request.sg_list = entry.parts.data();
  std::copy_n(request.sg_list, request.num_sge, entry.parts.begin());
  if (is_inline && request.num_sge != 0) {
    ibv_sge& part = entry.parts[0];
    copy_bytes(entry.bytes.data(), reinterpret_cast<void*>(part.addr), part.length);
    part.addr = reinterpret_cast<uintptr_t>(entry.bytes.data());
  }
  return entry.request;
}

void Batch::post() noexcept {
  if (count_ == 0) return;
  entries_[std::exchange(count_, 0) - 1].request.next = nullptr;
  ibv_send_wr* refused = &entries_[0].request;
  const int error = ibv_post_send(qp_, refused, &refused);
  if (error == 0) return;
  report_refusal(ibv_get_device_name(qp_->context->device), "a batch of requests", error);
  // Their callers have been told that they are on their way. A QP in the error state takes them and
  // flushes them, which fails the connection in the usual way.
  enter_error_state(qp_);
  if (ibv_post_send(qp_, refused, &refused) != 0) has_dropped_ = true;
}

}  // namespace lazyverbs
