// The calls with which a driver takes no lock and decodes no work request. Only adapters that give
// a thread domain get them: Soft-RoCE gives none, and its older versions get these calls wrong.
#pragma once

#include <optional>

#include "verbs/protection_domain.hpp"

namespace lazyverbs {

// The queues made with pd() have a doorbell of their own, and must never be used by two threads at
// once. They must be destroyed first.
class ThreadDomain {
 public:
  // Nothing if the device has none, or none left.
  static std::optional<ThreadDomain> create(const PdRef& pd);

  ibv_pd* pd() const { return parent_.get(); }

 private:
  // ibv_dealloc_td is static, so it cannot be a template's argument in a header.
  static int dealloc(ibv_td* domain) { return ibv_dealloc_td(domain); }

  PdObject<ibv_td, dealloc> thread_domain_;
  Owned<ibv_pd, ibv_dealloc_pd> parent_;
};

using PostSend = int (*)(ibv_qp*, ibv_send_wr*, ibv_send_wr**);
using PollCq = int (*)(ibv_cq*, int, ibv_wc*) noexcept;

// As ibv_post_send, for an extended QP and a single inline request of one part.
int post_inline_send(ibv_qp* qp, ibv_send_wr* request, ibv_send_wr** refused);
int post_inline_write(ibv_qp* qp, ibv_send_wr* request, ibv_send_wr** refused);

// As ibv_poll_cq, for an extended CQ with kPolledFields. It fills in those, the id and the status.
inline constexpr uint64_t kPolledFields = IBV_WC_EX_WITH_BYTE_LEN | IBV_WC_EX_WITH_QP_NUM;
int poll_extended(ibv_cq* cq, int room, ibv_wc* completions) noexcept;

}  // namespace lazyverbs
