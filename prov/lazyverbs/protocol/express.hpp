// The express paths: a whole message goes to its link in one step, with no call and no record.
#pragma once

#include "link/rc/wire.hpp"
#include "link/shm/conduit.hpp"
#include "protocol/peer.hpp"
#include "protocol/traffic.hpp"

namespace lazyverbs {

// The flags with which a send needs more than that.
inline constexpr uint64_t kDeliberateSend = FI_DELIVERY_COMPLETE | FI_MATCH_COMPLETE | FI_FENCE;

// One message for an express path.
struct Express {
  Traffic& traffic;
  const void* payload;
  size_t size;
  Label label;
  uint8_t more_flags = 0;

  size_t data_size() const {
    return (label.flags & FI_REMOTE_CQ_DATA) != 0 ? sizeof label.data : 0;
  }
  size_t packet_size() const { return sizeof(Header) + data_size() + size; }

  // Gives the place for the payload.
  [[gnu::always_inline]] std::byte* write_header(std::byte* packet) const {
    const Header header{.type = PacketType::Message,
                        .flags = static_cast<uint8_t>(label.header_flags() | more_flags),
                        .value = label.tag};
    std::memcpy(packet, &header, sizeof header);
    // A copy, because taking a member's address would keep the whole message out of registers.
    if (const uint64_t data = label.data; data_size() != 0)
      std::memcpy(packet + sizeof header, &data, sizeof data);
    return packet + sizeof header + data_size();
  }

  // Over verbs, it is one inline work request.
  template <bool Tracked>
  [[gnu::always_inline]] bool fits_wire(const Peer& peer) const {
    // NOLINTBEGIN(clang-analyzer-core.CallAndMessage): there is room only with a wire.
    return size < peer.express_room && size + data_size() < peer.express_room &&
           peer.wire->sends().has_slot() && (!Tracked || peer.wire->sends().has_slip());
    // NOLINTEND(clang-analyzer-core.CallAndMessage)
  }
  // Gives a libfabric result. If the device refuses, the caller's next try takes the general path,
  // which meets the same refusal and deals with it.
  template <bool Tracked>
  [[gnu::always_inline]] ssize_t post(const Peer& peer, Receipt receipt) const {
    // Counted first, so that nothing is kept across the call.
    traffic.add(Channel::Kind::Verbs, Protocol::Eager, size);
    rc::Wire& wire = *peer.wire;
    copy_short(write_header(wire.staging()), payload, size);
    return wire.post_staged<Tracked>(packet_size(), receipt) == 0 ? 0 : -FI_EAGAIN;
  }
  template <bool Tracked>
  [[gnu::always_inline]] void add_to_batch(const Peer& peer, Receipt receipt) const {
    traffic.add(Channel::Kind::Verbs, Protocol::Eager, size);
    copy_short(write_header(peer.wire->add_to_batch<Tracked>(packet_size(), receipt)), payload,
               size);
  }

  // In shared memory, it is one record, and complete at once.
  [[gnu::always_inline]] bool fits_conduit(const Peer& peer) const {
    return peer.express_conduit != nullptr && size <= kMaxPacketPayload &&
           peer.express_conduit->has_express_room(packet_size());
  }
  [[gnu::always_inline]] void publish(const Peer& peer) const {
    traffic.add(Channel::Kind::SharedMemory, Protocol::Eager, size);
    shm::Conduit& conduit = *peer.express_conduit;
    std::byte* const packet = conduit.body();
    copy_bytes(write_header(packet), payload, size);
    conduit.publish(packet, packet_size());
  }
};

}  // namespace lazyverbs
