#pragma once

#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>

#include <optional>

#include "util/settings.hpp"

namespace lazyverbs {

// The DSCP for one of libfabric's classes, after RFC 4594. Nothing if it is unspecified or unknown.
inline std::optional<uint8_t> dscp_of(uint32_t tclass) {
  constexpr uint32_t kHighestDscp = 63;
  if ((tclass & ~kHighestDscp) == FI_TC_DSCP) return static_cast<uint8_t>(tclass & kHighestDscp);
  switch (tclass) {
    case FI_TC_BEST_EFFORT:
      return 0;
    case FI_TC_SCAVENGER:
      return 8;
    case FI_TC_BULK_DATA:
      return 10;
    case FI_TC_LOW_LATENCY:
      return 18;
    case FI_TC_DEDICATED_ACCESS:
      return 46;
    case FI_TC_NETWORK_CTRL:
      return 48;
    default:
      return std::nullopt;
  }
}

// The byte for an endpoint's packets. Nothing leaves it to the system, or to the connecting side.
inline std::optional<uint8_t> traffic_class_for(uint32_t tclass) {
  const std::optional<uint8_t> dscp = tclass != FI_TC_UNSPEC ? dscp_of(tclass) : settings().dscp;
  if (!dscp) return settings().traffic_class;
  return static_cast<uint8_t>(*dscp << 2 | (settings().traffic_class.value_or(0) & 3));
}

}  // namespace lazyverbs
