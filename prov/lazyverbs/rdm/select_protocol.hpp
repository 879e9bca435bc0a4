#pragma once

#include "rdm/peer.hpp"
#include "util/settings.hpp"

namespace lazyverbs {

enum class SendProtocol : uint8_t { EagerOnly, EagerMulti, EagerCma, Rendezvous };

// How a message goes. `level` is its completion level. A message that has had to wait asks again
// when its turn comes, since the peer may by then be connected, or have throttled us.
inline SendProtocol select_protocol(const Peer& peer, const IoVec& payload, uint64_t level) {
  // From 16 KiB on, one copy with a system call beats two without. The upper limit bounds what can
  // be on its way when the receiver throttles us.
  constexpr size_t kLeastCma = size_t{16} << 10;
  constexpr size_t kMostCma = size_t{256} << 10;
  const size_t size = payload.size();
  if ((level & FI_MATCH_COMPLETE) != 0 || peer.withheld) return SendProtocol::Rendezvous;
  if (size <= kMaxPacketPayload) return SendProtocol::EagerOnly;
  if (size > settings().eager_limit) return SendProtocol::Rendezvous;
  const Cma* cma = peer.is_ready() ? peer.ep->cma() : nullptr;
  const bool suits_cma = size >= kLeastCma && size <= kMostCma && payload.first_size() == size;
  return suits_cma && cma != nullptr && cma->peer_can_cma() ? SendProtocol::EagerCma
                                                            : SendProtocol::EagerMulti;
}

}  // namespace lazyverbs
