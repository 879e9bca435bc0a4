#pragma once

#include "util/address.hpp"
#include "util/log.hpp"

namespace lazyverbs {

// Of all that RDM endpoints say to each other, on either transport.
inline constexpr uint8_t kWireVersion = 3;

inline void log_version_mismatch(const Address& peer, unsigned version) {
  LV_WARN(EP_CTRL, "%s speaks wire protocol %u and we speak %u; run one release on all nodes",
          peer.text().c_str(), version, kWireVersion);
}

}  // namespace lazyverbs
