#include "rdm/acks.hpp"

#include <new>

namespace lazyverbs {

void Acks::send(Peer& peer) noexcept {
  if (peer.acks_owed == 0) return;
  const PackedHeader ack({.type = PacketType::Ack, .id = peer.acks_owed});
  forget(peer);
  try {
    outbox_.send_control(peer, ack);
  } catch (const std::bad_alloc&) {
    outbox_.abort_for_memory(peer);
  }
}

}  // namespace lazyverbs
