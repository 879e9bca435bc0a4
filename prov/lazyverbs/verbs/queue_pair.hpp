#pragma once

#include "verbs/protection_domain.hpp"
#include "verbs/thread_domain.hpp"

namespace lazyverbs {

// Stops all traffic, and flushes what is posted.
void enter_error_state(ibv_qp* qp);

struct QueuePairShape {
  ibv_qp_type type = IBV_QPT_RC;
  ibv_cq* send_cq = nullptr;
  ibv_cq* receive_cq = nullptr;
  ibv_srq* srq = nullptr;
  uint32_t sends = 0;
  uint32_t receives = 0;
  uint32_t send_parts = 1;
  uint32_t receive_parts = 1;
  // With one, the QP is for sends, writes and reads only, and is extended if the device allows.
  const ThreadDomain* thread_domain = nullptr;
};

class QueuePair {
 public:
  // The most inline data that is asked for; a device may grant less.
  static constexpr uint32_t kMaxInline = 256;
  static constexpr uint32_t kDatagramKey = 0x11111111;
  // 0.64 ms. The connection manager's default of 655 ms would stall a sender that outruns a
  // receiver.
  static constexpr uint8_t kReceiverNotReadyDelay = 12;

  QueuePair() = default;
  // The new QP is in INIT, so it takes receives.
  static Result<QueuePair> create(const PdRef& pd, const QueuePairShape& shape);
  // The same in two steps, for a caller that may not destroy it.
  static Result<QueuePair> create_in_reset(const PdRef& pd, const QueuePairShape& shape);
  [[nodiscard]] int initialise() const;

  explicit operator bool() const { return static_cast<bool>(qp_); }
  ibv_qp* get() const { return qp_.get(); }
  uint32_t number() const { return qp_->qp_num; }
  uint32_t inline_limit() const { return inline_limit_; }
  // It is less than was asked for if the device refused that.
  uint32_t send_depth() const { return send_depth_; }
  bool is_extended() const { return is_extended_; }
  const PdRef& pd() const { return qp_.pd(); }

  [[nodiscard]] int modify(ibv_qp_attr attributes, int mask) const;
  void enter_error_state() const { lazyverbs::enter_error_state(get()); }
  // For a datagram QP, after a send has failed.
  void resume_sending() const;

 private:
  bool try_create(const PdRef& pd, const QueuePairShape& shape, uint32_t sends,
                  uint32_t inline_bytes);

  PdObject<ibv_qp, ibv_destroy_qp> qp_;
  uint16_t inline_limit_ = 0;
  bool is_extended_ = false;
  uint32_t send_depth_ = 0;
};

// The libfabric error for a failed work completion.
int error_of(ibv_wc_status status);

}  // namespace lazyverbs
