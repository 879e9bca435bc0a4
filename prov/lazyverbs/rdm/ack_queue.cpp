#include "rdm/ack_queue.hpp"

namespace lazyverbs {

bool AckQueue::send(Peer& peer, Bytes header, IoSlice payload, Completion comp,
                    const IoVec& result) {
  if (!records_.reserve()) throw std::bad_alloc();
  // The answer says more than the device's completion would, so none is asked for.
  if (!may_await(peer) || !peer.ep->send(header, payload, {})) return false;
  await(peer, comp) = result;
  peer.awaited_bytes += static_cast<uint32_t>(result.size());
  return true;
}

[[gnu::always_inline]] inline void AckQueue::end_oldest(Peer& peer, int error) {
  AwaitedAck& awaited = peer.awaited_acks.pop_front();
  peer.awaited_bytes -= kBytesPerAnswer + static_cast<uint32_t>(awaited.result.size());
  error == 0 ? reporter_.complete(awaited.comp) : reporter_.fail(peer, awaited.comp, error, 0);
  records_.give_back(awaited);
}

bool AckQueue::on_ack(Peer& peer, uint32_t count) {
  for (; count != 0; --count) {
    if (peer.awaited_acks.empty() || peer.awaited_acks.front().result.size() != 0) return false;
    end_oldest(peer, 0);
  }
  return true;
}

bool AckQueue::on_result(Peer& peer, const Packet& packet) {
  if (peer.awaited_acks.empty()) return false;
  const IoVec& result = peer.awaited_acks.front().result;
  const bool refused = packet.header.id != 0;
  if (packet.body.size() != (refused ? 0 : result.size())) return false;
  result.write(0, packet.body);
  end_oldest(peer, refused ? -FI_EACCES : 0);
  return true;
}

void AckQueue::fail_all(Peer& peer, int error) {
  while (!peer.awaited_acks.empty()) end_oldest(peer, error);
}

}  // namespace lazyverbs
