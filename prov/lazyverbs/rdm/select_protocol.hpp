#pragma once

#include "rdm/peer.hpp"
#include "util/settings.hpp"

namespace lazyverbs {

enum class SendProtocol : uint8_t { EagerOnly, EagerMulti, EagerCma, Rendezvous };

// How a message goes. `level` is its completion level. A message that has had to wait asks again
// when its turn comes, since the peer may by then be connected, or have throttled us.
inline SendProtocol select_protocol(const Peer& peer, const IoVec& payload, uint64_t level) {
  // This bounds what can be on its way when the receiver throttles us.
  constexpr size_t kMostCma = size_t{256} << 10;
  const size_t size = payload.size();
  if ((level & FI_MATCH_COMPLETE) != 0 || peer.withheld) return SendProtocol::Rendezvous;
  if (size <= kMaxPacketPayload) return SendProtocol::EagerOnly;
  if (size > settings().eager_limit) return SendProtocol::Rendezvous;
  const Cma* cma = peer.is_ready() ? peer.ep->cma() : nullptr;
  return cma != nullptr && size <= kMostCma && payload.first_size() == size && cma->suits_cma(size)
             ? SendProtocol::EagerCma
             : SendProtocol::EagerMulti;
}

}  // namespace lazyverbs
