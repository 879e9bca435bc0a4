#include "api/info/hints.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "api/api_2.hpp"
#include "api/info/traffic_class.hpp"

namespace lazyverbs {
namespace {

constexpr uint64_t kKinds = FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC;
constexpr uint64_t kMessageDirections = FI_SEND | FI_RECV;
constexpr uint64_t kOneSidedDirections = FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE;
// They cost nothing and change no behaviour, so they come unasked.
constexpr uint64_t kFreeCaps = FI_LOCAL_COMM | FI_REMOTE_COMM | FI_MULTI_RECV | FI_FENCE;
constexpr uint64_t kTransmitCaps =
    kKinds | FI_SEND | FI_READ | FI_WRITE | FI_FENCE | FI_NAMED_RX_CTX | FI_HMEM;
constexpr uint64_t kReceiveCaps = kKinds | FI_RECV | FI_REMOTE_READ | FI_REMOTE_WRITE |
                                  FI_DIRECTED_RECV | kTaggedDirectedReceive | FI_MULTI_RECV |
                                  FI_SOURCE | FI_SOURCE_ERR | FI_RMA_EVENT | FI_HMEM;

// FI_LOCAL_MR, which libfabric 2 deprecates.
constexpr uint64_t kLocalMrMode = uint64_t{1} << 55;

template <class T>
T or_blank(const T* attributes) {
  return attributes != nullptr ? *attributes : T{};
}

class Negotiation {
 public:
  Negotiation(fi_ep_type type, uint32_t api_version, const fi_info* hints, UnmetHints& unmet)
      : offer_(full_offer(type)),
        unmet_(unmet),
        is_old_api_(FI_VERSION_LT(api_version, FI_VERSION(1, 5))),
        has_hints_(hints != nullptr),
        hints_(or_blank(hints)),
        tail_(DomainTail::of(hints_.domain_attr, api_version)) {}

  std::optional<Offer> conclude() {
    const fi_domain_attr domain = or_blank(hints_.domain_attr);
    const fi_tx_attr transmit = or_blank(hints_.tx_attr);
    const fi_rx_attr receive = or_blank(hints_.rx_attr);
    // A shared receive may be filled through any endpoint, and a peer is known to only one.
    if (or_blank(hints_.ep_attr).rx_ctx_cnt == FI_SHARED_CONTEXT) {
      offer_.caps &= ~FI_DIRECTED_RECV;
      offer_.further_caps &= ~kTaggedDirectedReceive;
    }
    choose_caps(transmit.caps | receive.caps, domain.mr_mode);
    choose_modes(domain, receive);
    offer_.transmit.msg_order |= (transmit.msg_order | receive.msg_order) & offer_.further_orders;
    offer_.receive.msg_order = offer_.transmit.msg_order;
    choose_transmit(transmit);
    choose_receive(receive);
    choose_endpoint(or_blank(hints_.ep_attr));
    choose_domain(domain);
    return met_ ? std::optional(offer_) : std::nullopt;
  }

  // Here the hints are the attributes of the context's endpoint, which leave open what is zero.
  bool admits_context(const fi_tx_attr& transmit, const fi_rx_attr& receive) {
    const uint64_t caps = hints_.caps != 0
                              ? hints_.caps | kMessageDirections | kOneSidedDirections | kFreeCaps
                              : UINT64_MAX;
    within("context caps", transmit.caps | receive.caps,
           (offer_.caps | offer_.further_caps) & (caps | FI_NAMED_RX_CTX), FI_TYPE_CAPS);
    const uint64_t order = or_blank(hints_.tx_attr).msg_order;
    if (!has_hints_) offer_.transmit.msg_order |= offer_.further_orders;
    if (order != 0) offer_.transmit.msg_order = order;
    offer_.receive.msg_order |= offer_.transmit.msg_order;
    choose_transmit(transmit);
    choose_receive(receive);
    return met_;
  }

 private:
  const char* type_name() const {
    if (offer_.endpoint.type == FI_EP_RDM) return "FI_EP_RDM";
    return offer_.endpoint.type == FI_EP_MSG ? "FI_EP_MSG" : "FI_EP_DGRAM";
  }

  void require(bool met, const char* complaint) {
    if (!met && std::exchange(met_, false)) unmet_.add("%s %s", type_name(), complaint);
  }

  void at_most(const char* name, size_t wanted, size_t limit) {
    if (wanted <= limit || !std::exchange(met_, false)) return;
    unmet_.add("%s has no %s of %zu; ask for at most %zu", type_name(), name, wanted, limit);
  }

  void within(const char* name, uint64_t wanted, uint64_t offered, fi_type kind) {
    const uint64_t missing = wanted & ~offered;
    if (missing == 0 || !std::exchange(met_, false)) return;
    std::array<char, 512> text{};
    fi_tostr_r(text.data(), text.size(), &missing, kind);
    unmet_.add("%s has no %s [ %s ]; leave that out of the hints", type_name(), name, text.data());
  }

  // The hint in the terms of today's API.
  int tolerated_mr_mode(int hinted) const {
    if (!has_hints_) return FI_MR_LOCAL | kRemoteMrMode;
    const bool is_old = is_old_api_ || hinted == kBasicMrMode || hinted == kScalableMrMode;
    const int local = is_old && (hints_.mode & kLocalMrMode) != 0 ? FI_MR_LOCAL : 0;
    if (hinted == kBasicMrMode || (is_old_api_ && hinted == 0)) return kRemoteMrMode | local;
    return (hinted & (kBasicMrMode | kScalableMrMode)) != 0 ? local : hinted | local;
  }

  void choose_caps(uint64_t of_contexts, int mr_mode) {
    const uint64_t offered = offer_.caps;
    const uint64_t wanted = hints_.caps;
    within("caps", wanted | of_contexts, offered | offer_.further_caps, FI_TYPE_CAPS);
    require((wanted & FI_SOURCE_ERR) == 0 || (wanted & FI_SOURCE) != 0,
            "gives FI_SOURCE_ERR only with FI_SOURCE; ask for both");
    uint64_t caps = wanted != 0 ? wanted | (offered & kFreeCaps) : offered & ~FI_SOURCE_ERR;
    if ((wanted & kKinds) == 0) {
      caps |= offered & kKinds;
      // In another mode, RMA would make keys the business of a program that has not asked for it.
      if ((~tolerated_mr_mode(mr_mode) & kRemoteMrMode) != 0) {
        caps &= ~kOneSidedCaps | wanted | of_contexts;
      }
    }
    if ((caps & (FI_MSG | FI_TAGGED)) != 0 && (caps & kMessageDirections) == 0) {
      caps |= kMessageDirections;
    }
    if ((caps & (FI_RMA | FI_ATOMIC)) != 0 && (caps & kOneSidedDirections) == 0) {
      caps |= kOneSidedDirections;
    }
    require((caps & FI_RMA_EVENT) == 0 || (caps & (FI_REMOTE_READ | FI_REMOTE_WRITE)) != 0,
            "gives FI_RMA_EVENT only with FI_REMOTE_READ or FI_REMOTE_WRITE; ask for those too");
    require((of_contexts & ~caps) == 0,
            "has contexts only with the endpoint's caps; add them there");
    offer_.caps = caps;
    offer_.transmit.caps = caps & kTransmitCaps;
    offer_.receive.caps = caps & kReceiveCaps;
  }

  void choose_modes(const fi_domain_attr& domain, const fi_rx_attr& receive) {
    const int tolerated = tolerated_mr_mode(domain.mr_mode);
    int& mr_mode = offer_.domain.mr_mode;
    if ((offer_.caps & kOneSidedCaps) == 0) {
      mr_mode &= (mr_mode & FI_MR_LOCAL) != 0 ? FI_MR_LOCAL | tolerated : 0;
    }
    mr_mode &= tolerated | ~offer_.optional_mr_mode;
    // Every key is then looked up, so these gain nothing. The other providers that count clear them
    // too, and some programs rely on that.
    if ((offer_.caps & FI_RMA_EVENT) != 0) mr_mode &= ~(FI_MR_PROV_KEY | FI_MR_VIRT_ADDR);
    if ((offer_.caps & FI_HMEM) != 0) {
      mr_mode |= FI_MR_HMEM;
      offer_.domain.mr_iov_limit = 1;
    }

    require(
        (mr_mode & ~tolerated & FI_MR_HMEM) == 0,
        "needs FI_MR_HMEM for FI_HMEM; add it to mr_mode, and pass descriptors for device memory");
    require((mr_mode & ~tolerated & FI_MR_LOCAL) == 0, "needs FI_MR_LOCAL; add it to mr_mode");
    require((mr_mode & ~tolerated) == 0,
            "needs FI_MR_VIRT_ADDR, FI_MR_ALLOCATED and FI_MR_PROV_KEY for RMA and atomics; add "
            "them to mr_mode");
    require(domain.mr_mode <= kScalableMrMode || (domain.mr_mode & 3) == 0,
            "takes FI_MR_BASIC or FI_MR_SCALABLE only by itself; correct mr_mode");

    // A write with CQ data takes a receive, so that is offered only to those who allow for it.
    const uint64_t modes = receive.mode != 0 ? receive.mode : hints_.mode;
    if (has_hints_ && (offer_.mode & ~modes & FI_RX_CQ_DATA) != 0) {
      offer_.mode = 0;
      if ((offer_.caps & FI_RMA) != 0) offer_.domain.cq_data_size = 0;
      require(domain.cq_data_size <= offer_.domain.cq_data_size || (offer_.caps & FI_RMA) == 0,
              "needs FI_RX_CQ_DATA for RMA with CQ data; add it to mode");
    }
    offer_.receive.mode = offer_.mode;

    if (is_old_api_ || domain.mr_mode == kBasicMrMode || domain.mr_mode == kScalableMrMode) {
      if ((mr_mode & FI_MR_LOCAL) != 0) offer_.mode |= kLocalMrMode;
      mr_mode = domain.mr_mode == kScalableMrMode ? kScalableMrMode : kBasicMrMode;
    }
  }

  uint32_t checked_class(uint32_t tclass) {
    require(tclass == FI_TC_UNSPEC || dscp_of(tclass),
            "has no such tclass; give an FI_TC_ label, or a DSCP up to 63");
    return tclass;
  }

  // The entry gets a copy of the key.
  template <class Attributes>
  void choose_auth_key(const Attributes& wanted, Attributes& offered) {
    at_most("auth_key_size", wanted.auth_key_size, offer_.max_auth_key_size);
    offered.auth_key = wanted.auth_key_size != 0 ? wanted.auth_key : nullptr;
    offered.auth_key_size = offered.auth_key != nullptr ? wanted.auth_key_size : 0;
  }

  void choose_transmit(const fi_tx_attr& wanted) {
    fi_tx_attr& offered = offer_.transmit;
    within("transmit op_flags", wanted.op_flags, offered.op_flags, FI_TYPE_OP_FLAGS);
    within("transmit msg_order", wanted.msg_order, offered.msg_order, FI_TYPE_MSG_ORDER);
    within("transmit comp_order", wanted.comp_order, offered.comp_order, FI_TYPE_MSG_ORDER);
    at_most("inject_size", wanted.inject_size, offered.inject_size);
    at_most("transmit size", wanted.size, offer_.max_queue_size);
    at_most("transmit iov_limit", wanted.iov_limit, offered.iov_limit);
    at_most("rma_iov_limit", wanted.rma_iov_limit, offered.rma_iov_limit);
    offered.tclass = checked_class(wanted.tclass);
    offered.op_flags = wanted.op_flags;
    if (wanted.size != 0) offered.size = wanted.size;
    if (wanted.caps != 0) offered.caps &= wanted.caps | ~kKinds;
  }

  void choose_receive(const fi_rx_attr& wanted) {
    fi_rx_attr& offered = offer_.receive;
    within("receive op_flags", wanted.op_flags, offered.op_flags, FI_TYPE_OP_FLAGS);
    within("receive msg_order", wanted.msg_order, offered.msg_order, FI_TYPE_MSG_ORDER);
    within("receive comp_order", wanted.comp_order, offered.comp_order, FI_TYPE_MSG_ORDER);
    at_most("receive size", wanted.size, offer_.max_queue_size);
    at_most("receive iov_limit", wanted.iov_limit, offered.iov_limit);
    offered.op_flags = wanted.op_flags;
    if (wanted.size != 0) offered.size = wanted.size;
    if (wanted.caps != 0) offered.caps &= wanted.caps | ~kKinds;
  }

  void choose_contexts(const char* name, size_t wanted, size_t limit, size_t& offered) {
    if (wanted != FI_SHARED_CONTEXT) at_most(name, wanted, limit);
    if (wanted != 0) offered = wanted;
  }

  void choose_endpoint(const fi_ep_attr& wanted) {
    fi_ep_attr& offered = offer_.endpoint;
    const bool is_connected = offered.type == FI_EP_MSG;
    require(wanted.protocol == 0 || wanted.protocol == offered.protocol ||
                (is_connected && wanted.protocol == FI_PROTO_IWARP),
            "does not speak that protocol; leave it unspecified");
    at_most("protocol_version", wanted.protocol_version, offered.protocol_version);
    at_most("max_msg_size", wanted.max_msg_size, offered.max_msg_size);
    at_most("max_order_raw_size", wanted.max_order_raw_size, offered.max_order_raw_size);
    at_most("max_order_war_size", wanted.max_order_war_size, offered.max_order_war_size);
    at_most("max_order_waw_size", wanted.max_order_waw_size, offered.max_order_waw_size);
    choose_auth_key(wanted, offered);
    choose_contexts("tx_ctx_cnt", wanted.tx_ctx_cnt, offer_.domain.max_ep_tx_ctx,
                    offered.tx_ctx_cnt);
    choose_contexts("rx_ctx_cnt", wanted.rx_ctx_cnt, offer_.domain.max_ep_rx_ctx,
                    offered.rx_ctx_cnt);
    require(std::max(offered.tx_ctx_cnt, offered.rx_ctx_cnt) != FI_SHARED_CONTEXT ||
                std::min(offered.tx_ctx_cnt, offered.rx_ctx_cnt) == 1 ||
                offered.tx_ctx_cnt == offered.rx_ctx_cnt,
            "has no scalable endpoint with a shared context; ask for one or the other");
    // All 64 bits are matched, so any division into fields is right.
    if (wanted.mem_tag_format != 0) offered.mem_tag_format = wanted.mem_tag_format;
  }

  void choose_domain(const fi_domain_attr& wanted) {
    fi_domain_attr& offered = offer_.domain;
    within("domain caps", wanted.caps, offered.caps, FI_TYPE_CAPS);
    at_most("cq_data_size", wanted.cq_data_size, offered.cq_data_size);
    at_most("mr_key_size", wanted.mr_key_size, sizeof(uint64_t));
    offered.mr_key_size = std::max(offered.mr_key_size, wanted.mr_key_size);
    at_most("max_err_data", wanted.max_err_data, offered.max_err_data);
    at_most("domain tx_ctx_cnt", wanted.tx_ctx_cnt, offered.tx_ctx_cnt);
    at_most("domain rx_ctx_cnt", wanted.rx_ctx_cnt, offered.rx_ctx_cnt);
    at_most("max_ep_auth_key", tail_.max_ep_auth_key, offer_.max_auth_key_size != 0 ? 1 : 0);
    at_most("max_group_id", tail_.max_group_id, 0);
    at_most("cq_cnt", wanted.cq_cnt, offered.cq_cnt);
    at_most("ep_cnt", wanted.ep_cnt, offered.ep_cnt);
    at_most("cntr_cnt", wanted.cntr_cnt, offered.cntr_cnt);
    at_most("mr_cnt", wanted.mr_cnt, offered.mr_cnt);
    at_most("mr_iov_limit", wanted.mr_iov_limit, offered.mr_iov_limit);
    at_most("max_ep_tx_ctx", wanted.max_ep_tx_ctx, offered.max_ep_tx_ctx);
    at_most("max_ep_rx_ctx", wanted.max_ep_rx_ctx, offered.max_ep_rx_ctx);
    at_most("max_ep_stx_ctx", wanted.max_ep_stx_ctx, offered.max_ep_stx_ctx);
    at_most("max_ep_srx_ctx", wanted.max_ep_srx_ctx, offered.max_ep_srx_ctx);
    choose_auth_key(wanted, offered);
    offered.tclass = checked_class(wanted.tclass);
    // Every value that these can have is served.
    at_most("threading", wanted.threading, FI_THREAD_ENDPOINT);
    at_most("control_progress", wanted.control_progress, kUnifiedProgress);
    at_most("data_progress", wanted.data_progress, kUnifiedProgress);
    at_most("resource_mgmt", wanted.resource_mgmt, FI_RM_ENABLED);
    at_most("av_type", wanted.av_type, FI_AV_TABLE);
    if (wanted.threading != 0) offered.threading = wanted.threading;
    if (wanted.control_progress != 0) offered.control_progress = wanted.control_progress;
    if (wanted.data_progress != 0) offered.data_progress = wanted.data_progress;
    if (wanted.resource_mgmt != 0) offered.resource_mgmt = wanted.resource_mgmt;
    offered.av_type = wanted.av_type;
  }

  Offer offer_;
  UnmetHints& unmet_;
  const bool is_old_api_;
  const bool has_hints_;
  const fi_info hints_;
  const DomainTail tail_;
  bool met_ = true;
};

}  // namespace

std::optional<Offer> negotiate(fi_ep_type type, uint32_t api_version, const fi_info* hints,
                               UnmetHints& unmet) {
  return Negotiation(type, api_version, hints, unmet).conclude();
}

int check_context(fi_ep_type type, const fi_tx_attr* transmit, const fi_rx_attr* receive,
                  const fi_info* endpoint) {
  UnmetHints unmet;
  // The version decides only which of a domain's attributes are read.
  const bool is_met = Negotiation(type, FI_VERSION(1, 5), endpoint, unmet)
                          .admits_context(or_blank(transmit), or_blank(receive));
  unmet.warn();
  return is_met ? 0 : -FI_EINVAL;
}

}  // namespace lazyverbs
