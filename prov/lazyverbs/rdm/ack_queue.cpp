#include "rdm/ack_queue.hpp"
#include "rdm/bulk_transfer.hpp"
#include "verbs/device_copier.hpp"

namespace lazyverbs {

template <class Post>
bool AckQueue::post(Peer& peer, Completion comp, const IoVec& result, Post post_packet) {
  if (!records_.reserve()) throw std::bad_alloc();
  // The answer says more than the device's completion would, so none is asked for.
  if (!may_await(peer) || !post_packet()) return false;
  await(peer, comp) = result;
  peer.awaited_bytes += static_cast<uint32_t>(result.size());
  return true;
}

bool AckQueue::send(Peer& peer, Bytes header, IoSlice payload, Completion comp,
                    const IoVec& result) {
  return post(peer, comp, result, [&] { return peer.ep->send(header, payload, {}); });
}

bool AckQueue::send_rma(Peer& peer, Bytes header, IoSlice payload, Completion comp,
                        const IoVec& result) {
  static_assert(kMaxAwaitedBytes / kBytesPerAnswer < UINT16_MAX);
  const auto solicit = [&] {
    return peer.ep->send_solicited(header, payload, {nullptr, comp.flags & Completion::kPrivate});
  };
  if (!post(peer, {comp.context, comp.flags | FI_RMA}, result, solicit)) return false;
  ++peer.served_rma;
  return true;
}

[[gnu::noinline]] void AckQueue::end_rma(Peer& peer, Completion comp, int error) {
  --peer.served_rma;
  if (!comp.is_private()) return report(peer, comp, error);
  Request& request = *end_bulk(peer, comp);
  // With any other error, it ends with the Ep.
  if (error == 0 || error == -FI_EACCES) request.take(request.on_served(error != 0));
}

[[gnu::always_inline]] inline void AckQueue::end_oldest(Peer& peer, int error) {
  AwaitedAck& awaited = peer.awaited_acks.pop_front();
  peer.awaited_bytes -= kBytesPerAnswer + static_cast<uint32_t>(awaited.result.size());
  (awaited.comp.flags & FI_RMA) != 0 ? end_rma(peer, awaited.comp, error)
                                     : report(peer, awaited.comp, error);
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
  const int error = write_parts(result, 0, packet.body);
  // A transfer that has lost a piece can only end with its Ep.
  if (error != 0 && peer.awaited_acks.front().comp.is_private()) peer.ep->abort(error);
  end_oldest(peer, refused ? -FI_EACCES : error);
  return true;
}

void AckQueue::fail_all(Peer& peer, int error) {
  while (!peer.awaited_acks.empty()) end_oldest(peer, error);
}

}  // namespace lazyverbs
