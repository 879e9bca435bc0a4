#include "api/info/offer.hpp"

#include "api/api_2.hpp"
#include "cm/auth_key.hpp"
#include "mr/region.hpp"
#include "transport/ep.hpp"
#include "transport/listener.hpp"
#include "transport/wireup.hpp"

namespace lazyverbs {
namespace {

// The top bit marks a protocol from outside libfabric. The rest is "LZV".
constexpr uint32_t kRdmProtocol = 0x804c5a56;
constexpr size_t kManyObjects = 65536;

constexpr uint64_t kMessageCaps = FI_MSG | FI_SEND | FI_RECV | FI_LOCAL_COMM | FI_REMOTE_COMM;
constexpr uint64_t kTransmitFlags =
    FI_COMPLETION | FI_INJECT | FI_INJECT_COMPLETE | FI_TRANSMIT_COMPLETE;
constexpr uint64_t kOrderOfWritesAndSends =
    FI_ORDER_SAS | FI_ORDER_SAW | FI_ORDER_RMA_RAR | FI_ORDER_RMA_RAW | FI_ORDER_RMA_WAW |
    FI_ORDER_ATOMIC_RAR | FI_ORDER_ATOMIC_RAW | FI_ORDER_ATOMIC_WAW;

Offer common_offer(fi_ep_type type) {
  Offer offer;
  offer.transmit.op_flags = kTransmitFlags;
  offer.receive.op_flags = FI_COMPLETION | kReceiveLevels;
  offer.transmit.iov_limit = offer.receive.iov_limit = IoVec::kMaxParts;
  offer.endpoint.type = type;
  offer.endpoint.protocol_version = 1;
  offer.endpoint.tx_ctx_cnt = offer.endpoint.rx_ctx_cnt = 1;

  fi_domain_attr& domain = offer.domain;
  domain.threading = FI_THREAD_SAFE;
  domain.control_progress = FI_PROGRESS_AUTO;
  domain.resource_mgmt = FI_RM_ENABLED;
  domain.cq_cnt = domain.ep_cnt = domain.tx_ctx_cnt = domain.rx_ctx_cnt = kManyObjects;
  domain.mr_cnt = kManyObjects;
  domain.max_ep_tx_ctx = domain.max_ep_rx_ctx = 1;
  domain.max_ep_stx_ctx = domain.max_ep_srx_ctx = kManyObjects;
  domain.mr_iov_limit = 1;
  domain.caps = FI_LOCAL_COMM | FI_REMOTE_COMM;
  domain.max_err_data = 255;
  return offer;
}

void describe_rdm(Offer& offer) {
  offer.caps = kMessageCaps | kOneSidedCaps | FI_TAGGED | FI_DIRECTED_RECV | FI_MULTI_RECV |
               FI_SOURCE | FI_SOURCE_ERR | FI_FENCE | FI_NAMED_RX_CTX;
  offer.transmit.op_flags |= FI_DELIVERY_COMPLETE | FI_MATCH_COMPLETE;
  offer.receive.op_flags |= FI_MULTI_RECV;
  offer.transmit.msg_order = kOrderOfWritesAndSends | FI_ORDER_ATOMIC_WAR;
  offer.further_caps = kTaggedDirectedReceive | FI_RMA_EVENT | FI_HMEM;
  offer.further_orders = kOrderOfRmaWithAtomics | FI_ORDER_RAS | FI_ORDER_WAS;
  offer.transmit.inject_size = kMaxPacketPayload;
  offer.transmit.rma_iov_limit = IoVec::kMaxParts;
  offer.transmit.size = offer.receive.size = 2048;
  offer.max_queue_size = size_t{1} << 24;
  offer.max_auth_key_size = kMaxAuthKey;

  fi_ep_attr& endpoint = offer.endpoint;
  endpoint.protocol = kRdmProtocol;
  endpoint.protocol_version = kWireVersion;
  endpoint.max_msg_size = SSIZE_MAX;
  endpoint.max_order_raw_size = endpoint.max_order_war_size = endpoint.max_order_waw_size =
      SIZE_MAX;
  endpoint.mem_tag_format = 0xaaaaaaaaaaaaaaaa;

  offer.domain.data_progress = FI_PROGRESS_MANUAL;
  offer.domain.mr_mode = offer.optional_mr_mode = kRemoteMrMode;
  offer.domain.mr_iov_limit = Region::kMaxParts;
  offer.domain.mr_key_size = offer.domain.cq_data_size = sizeof(uint64_t);
  offer.domain.cntr_cnt = kManyObjects;
  offer.domain.max_ep_tx_ctx = offer.domain.max_ep_rx_ctx = kMaxContexts;
}

// The endpoints whose operations are the device's own.
void describe_direct(Offer& offer) {
  offer.caps = kMessageCaps;
  offer.transmit.inject_size = kDirectInjectSize;
  offer.transmit.size = offer.receive.size = kDirectQueueSize;
  offer.max_queue_size = kMaxDirectQueueSize;
  offer.domain.data_progress = FI_PROGRESS_AUTO;
  offer.domain.mr_mode = FI_MR_LOCAL | kRemoteMrMode;
  offer.domain.mr_key_size = offer.domain.cq_data_size = sizeof(uint32_t);
}

void describe_msg(Offer& offer) {
  offer.caps |= kOneSidedCaps | FI_FENCE;
  offer.further_caps = FI_HMEM;
  offer.mode = FI_RX_CQ_DATA;
  offer.transmit.msg_order = kOrderOfWritesAndSends | FI_ORDER_RAR | FI_ORDER_RAW | FI_ORDER_RAS |
                             FI_ORDER_WAW | FI_ORDER_WAS;
  // FI_ORDER_STRICT, which libfabric 2 deprecates.
  offer.transmit.comp_order = offer.receive.comp_order = 0x1ff;
  offer.transmit.rma_iov_limit = 1;
  offer.endpoint.protocol = FI_PROTO_RDMA_CM_IB_RC;
  offer.endpoint.max_msg_size = kMaxDirectMessage;
  offer.endpoint.max_order_raw_size = offer.endpoint.max_order_waw_size = kMaxDirectMessage;
}

}  // namespace

// It has no immediate data, and a send that finds no receive ends the connection.
void describe_iwarp(Offer& offer) {
  offer.endpoint.protocol = FI_PROTO_IWARP;
  offer.domain.cq_data_size = 0;
  offer.domain.resource_mgmt = FI_RM_DISABLED;
  offer.mode &= ~FI_RX_CQ_DATA;
  offer.receive.mode &= ~FI_RX_CQ_DATA;
}

bool allows_iwarp(const fi_info& hints) {
  const fi_domain_attr* domain = hints.domain_attr;
  return domain == nullptr || (domain->cq_data_size == 0 && domain->resource_mgmt != FI_RM_ENABLED);
}

Offer full_offer(fi_ep_type type) {
  Offer offer = common_offer(type);
  if (type == FI_EP_RDM) {
    describe_rdm(offer);
  } else if (type == FI_EP_MSG) {
    describe_direct(offer);
    describe_msg(offer);
  } else {
    describe_direct(offer);
    offer.endpoint.protocol = FI_PROTO_IB_UD;
    offer.endpoint.max_msg_size = kMaxDatagram;
  }
  offer.receive.msg_order = offer.transmit.msg_order;
  return offer;
}

}  // namespace lazyverbs
