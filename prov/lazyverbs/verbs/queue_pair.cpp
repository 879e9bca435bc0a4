#include "verbs/queue_pair.hpp"
#include "util/log.hpp"

namespace lazyverbs {

bool QueuePair::try_create(const PdRef& pd, const QueuePairShape& shape, uint32_t sends,
                           uint32_t inline_bytes) {
  ibv_qp_init_attr_ex wanted{};
  wanted.pd = shape.thread_domain != nullptr ? shape.thread_domain->pd() : pd.get();
  wanted.comp_mask = IBV_QP_INIT_ATTR_PD;
  if (is_extended_) {
    wanted.comp_mask |= IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
    wanted.send_ops_flags =
        IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_READ;
  }
  wanted.qp_type = shape.type;
  wanted.send_cq = shape.send_cq;
  wanted.recv_cq = shape.receive_cq;
  wanted.srq = shape.srq;
  wanted.cap = {sends, shape.receives, shape.send_parts, shape.receive_parts, inline_bytes};
  // Some drivers refuse a size without setting it.
  errno = 0;
  qp_ = {pd, ibv_create_qp_ex(pd.context().verbs(), &wanted)};
  inline_limit_ = static_cast<uint16_t>(std::min(wanted.cap.max_inline_data, kMaxInline));
  send_depth_ = sends;
  return static_cast<bool>(qp_);
}

Result<QueuePair> QueuePair::create(const PdRef& pd, const QueuePairShape& shape) {
  auto pair = create_in_reset(pd, shape);
  if (const int error = pair ? pair->initialise() : 0) return Failure{error};
  return pair;
}

Result<QueuePair> QueuePair::create_in_reset(const PdRef& pd, const QueuePairShape& shape) {
  // A device states its depth for the smallest requests, and ours take several slots each.
  constexpr uint32_t kDepthThatFits = 2048;
  // mlx5 sizes every slot for the largest request. With only our operations, this fills 256 bytes.
  constexpr uint32_t kExtendedInline = 220;
  QueuePair pair;
  pair.is_extended_ = shape.thread_domain != nullptr;
  pair.is_extended_ = pair.is_extended_ && pair.try_create(pd, shape, shape.sends, kExtendedInline);
  // No query gives a device's inline limit.
  for (const uint32_t inline_bytes : {kMaxInline, 128U, 96U, 64U, 48U, 32U, 0U}) {
    if (pair) break;
    uint32_t sends = shape.sends;
    while (!pair.try_create(pd, shape, sends, inline_bytes) && sends > kDepthThatFits) sends /= 2;
    if (errno == EAGAIN || errno == ENOMEM) break;
  }
  if (!pair) return Failure{report_refusal(pd.context().name(), "a queue pair", errno)};

  return pair;
}

int QueuePair::initialise() const {
  ibv_qp_attr initial{};
  initial.qp_state = IBV_QPS_INIT;
  initial.port_num = pd().port().number;
  initial.qkey = kDatagramKey;
  const int by_type = get()->qp_type == IBV_QPT_UD ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS;
  return modify(initial, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | by_type);
}

int QueuePair::modify(ibv_qp_attr attributes, int mask) const {
  const int error = ibv_modify_qp(get(), &attributes, mask);
  // On RoCE, the step to RTR looks for the peer's hardware address. The caller tries again.
  if (error == ETIMEDOUT) {
    LV_INFO(EP_CTRL, "%s timed out looking for a neighbour", pd().context().name());
    return -FI_ETIMEDOUT;
  }
  return error == 0 ? 0 : report_refusal(pd().context().name(), "to set up a queue pair", error);
}

void enter_error_state(ibv_qp* qp) {
  ibv_qp_attr attributes{};
  attributes.qp_state = IBV_QPS_ERR;
  // This fails only on a device that is gone, and that has stopped the traffic too.
  ibv_modify_qp(qp, &attributes, IBV_QP_STATE);
}

void QueuePair::resume_sending() const {
  ibv_qp_attr attributes{};
  ibv_qp_init_attr unused{};
  // The driver judges a transition by the last state that it knows of, which only a query updates.
  if (ibv_query_qp(get(), &attributes, IBV_QP_STATE, &unused) != 0 ||
      attributes.qp_state != IBV_QPS_SQE)
    return;
  attributes = {};
  attributes.qp_state = IBV_QPS_RTS;
  // If this fails, the QP is in the error state, and its flushed receives say so.
  ibv_modify_qp(get(), &attributes, IBV_QP_STATE);
}

int error_of(ibv_wc_status status) {
  switch (status) {
    case IBV_WC_WR_FLUSH_ERR:
      return -FI_ECANCELED;
    case IBV_WC_LOC_LEN_ERR:
      return -FI_ETRUNC;
    case IBV_WC_LOC_PROT_ERR:
    case IBV_WC_LOC_ACCESS_ERR:
    case IBV_WC_REM_ACCESS_ERR:
      return -FI_EACCES;
    case IBV_WC_REM_INV_REQ_ERR:
      return -FI_EINVAL;
    case IBV_WC_REM_OP_ERR:
      return -FI_EREMOTEIO;
    case IBV_WC_RETRY_EXC_ERR:
    case IBV_WC_RESP_TIMEOUT_ERR:
      return -FI_ETIMEDOUT;
    case IBV_WC_RNR_RETRY_EXC_ERR:
      return -FI_ENORX;
    default:
      return -FI_EIO;
  }
}

}  // namespace lazyverbs
