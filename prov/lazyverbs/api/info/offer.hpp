// What each type of endpoint promises, on any device.
#pragma once

#include <rdma/fabric.h>

namespace lazyverbs {

inline constexpr size_t kDirectInjectSize = 256;
inline constexpr size_t kDirectQueueSize = 384;
inline constexpr size_t kMaxDirectQueueSize = 16384;
inline constexpr size_t kMaxDirectMessage = size_t{1} << 30;
// InfiniBand's largest MTU. An entry states its own port's.
inline constexpr size_t kMaxDatagram = 4096;

inline constexpr uint64_t kOneSidedCaps =
    FI_RMA | FI_ATOMIC | FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE;
// They hold between RMA and atomics too, which can cost an RDM endpoint a round trip.
inline constexpr uint64_t kOrderOfRmaWithAtomics = FI_ORDER_RAR | FI_ORDER_RAW | FI_ORDER_WAW;
// What a receive may be given of a send's levels. It is complete only once it meets them all.
inline constexpr uint64_t kReceiveLevels =
    FI_INJECT_COMPLETE | FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE;
inline constexpr int kRemoteMrMode = FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;

// From before API 1.5. libfabric 2 deprecates their names.
inline constexpr int kBasicMrMode = 1;
inline constexpr int kScalableMrMode = 2;

struct Offer {
  uint64_t caps = 0;
  uint64_t mode = 0;
  // Its op_flags are those that may be asked for, and its sizes the defaults.
  fi_tx_attr transmit{};
  fi_rx_attr receive{};
  fi_ep_attr endpoint{};
  fi_domain_attr domain{};
  // Beside those above, for hints that ask.
  uint64_t further_caps = 0;
  uint64_t further_orders = 0;
  // The bits of mr_mode that it can do without.
  int optional_mr_mode = 0;
  size_t max_queue_size = 0;
  size_t max_auth_key_size = 0;
};

// For FI_EP_RDM, FI_EP_MSG or FI_EP_DGRAM.
Offer full_offer(fi_ep_type type);

// Takes out of a MSG offer what an iWARP port cannot keep.
void describe_iwarp(Offer& offer);
// Whether the hints ask for none of that.
bool allows_iwarp(const fi_info& hints);

}  // namespace lazyverbs
