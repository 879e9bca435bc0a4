#pragma once

#include "link/rc/rc_channel.hpp"
#include "protocol/outbox.hpp"

namespace lazyverbs {

// A message as the application hands it over.
struct Outgoing {
  const IoList& payload;
  Label label;
  void* context;
  // FI_COMPLETION, FI_INJECT and the completion level.
  uint64_t flags;
};

// The flags with which a send cannot take the express path.
inline constexpr uint64_t kDeliberateSend = FI_DELIVERY_COMPLETE | FI_MATCH_COMPLETE | FI_FENCE;

// The express path is one inline work request, and nothing else.
template <bool Tracked>
[[gnu::always_inline]] inline bool may_send_express(const Peer* peer, size_t size,
                                                    const Label& label) {
  const size_t data_size = (label.flags & FI_REMOTE_CQ_DATA) != 0 ? sizeof label.data : 0;
  return peer != nullptr && size < peer->express_room && size + data_size < peer->express_room &&
         peer->wire->sends().has_slot() && (!Tracked || peer->wire->sends().has_slip());
}

// Gives a libfabric result. If the device refuses, the caller's next try takes the general path,
// which meets the same refusal and deals with it.
template <bool Tracked>
[[gnu::always_inline]] inline ssize_t send_express(Peer& peer, const void* payload, size_t size,
                                                   const Label& label, Receipt receipt,
                                                   uint8_t header_flags = 0) {
  const size_t data_size = (label.flags & FI_REMOTE_CQ_DATA) != 0 ? sizeof label.data : 0;
  const Header header{.type = PacketType::Message,
                      .flags = static_cast<uint8_t>(label.header_flags() | header_flags),
                      .value = label.tag};
  rc::Wire& wire = *peer.wire;
  std::byte* packet = wire.staging();
  std::memcpy(packet, &header, sizeof header);
  std::memcpy(packet + sizeof header, &label.data, data_size);
  copy_short(packet + sizeof header + data_size, payload, size);
  return wire.post_staged<Tracked>(sizeof header + data_size + size, receipt) == 0 ? 0 : -FI_EAGAIN;
}

// The same for FI_DELIVERY_COMPLETE: it completes with the peer's Ack, and so goes unsignalled.
[[gnu::always_inline]] inline ssize_t send_express_for_ack(Outbox& outbox, Peer& peer,
                                                           const void* payload, size_t size,
                                                           const Label& label, Receipt receipt) {
  const ssize_t result = send_express<false>(peer, payload, size, label, {}, Header::kWantsAck);
  if (result == 0) outbox.await(peer, receipt);
  return result;
}

// The general path: it picks the protocol by size, completion level and the peer's state.
// False if there is no room until after some progress.
bool send_message(Outbox& outbox, Peer& peer, const Outgoing& message);

}  // namespace lazyverbs
