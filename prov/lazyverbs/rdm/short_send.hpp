// The short paths: a whole message goes to its transport in one step, with no call and no record.
#pragma once

#include "rdm/peer.hpp"
#include "rdm/traffic.hpp"
#include "transport/rc/qp.hpp"
#include "transport/shm/fifo_pair.hpp"

namespace lazyverbs {

// The flags with which a send needs more than that.
inline constexpr uint64_t kDeliberateSend = FI_DELIVERY_COMPLETE | FI_MATCH_COMPLETE | FI_FENCE;

// One message for a short path.
struct ShortMessage {
  Traffic& traffic;
  const void* payload;
  size_t size;
  Envelope envelope;
  uint8_t more_flags = 0;

  size_t data_size() const {
    return (envelope.flags & FI_REMOTE_CQ_DATA) != 0 ? sizeof envelope.data : 0;
  }
  size_t packet_size() const { return sizeof(Header) + data_size() + size; }

  // Gives the place for the payload.
  [[gnu::always_inline]] std::byte* write_header(std::byte* packet) const {
    const Header header{.type = PacketType::EagerOnly,
                        .flags = static_cast<uint8_t>(envelope.header_flags() | more_flags),
                        .value = envelope.tag};
    std::memcpy(packet, &header, sizeof header);
    // A copy, because taking a member's address would keep the whole message out of registers.
    if (const uint64_t data = envelope.data; data_size() != 0)
      std::memcpy(packet + sizeof header, &data, sizeof data);
    return packet + sizeof header + data_size();
  }

  // Over verbs, it is one inline work request.
  template <bool Tracked>
  [[gnu::always_inline]] bool fits_qp(const Peer& peer) const {
    // NOLINTBEGIN(clang-analyzer-core.CallAndMessage): there is room only with a wire.
    return size < peer.short_room && size + data_size() < peer.short_room &&
           peer.qp->sends().has_slot() && (!Tracked || peer.qp->sends().has_spare_op());
    // NOLINTEND(clang-analyzer-core.CallAndMessage)
  }
  // Gives a libfabric result. If the device refuses, the caller's next try takes the general path,
  // which meets the same refusal and deals with it.
  template <bool Tracked>
  [[gnu::always_inline]] ssize_t post(const Peer& peer, Completion completion) const {
    // Counted first, so that nothing is kept across the call.
    traffic.add(Ep::Kind::Verbs, Protocol::Eager, size);
    rc::Qp& qp = *peer.qp;
    copy_short(write_header(qp.staging()), payload, size);
    return qp.post_staged<Tracked>(packet_size(), completion) == 0 ? 0 : -FI_EAGAIN;
  }
  template <bool Tracked>
  [[gnu::always_inline]] void add_to_batch(const Peer& peer, Completion completion) const {
    traffic.add(Ep::Kind::Verbs, Protocol::Eager, size);
    copy_short(write_header(peer.qp->add_to_batch<Tracked>(packet_size(), completion)), payload,
               size);
  }

  // In shared memory, it is one record, and complete at once.
  [[gnu::always_inline]] bool fits_fifos(const Peer& peer) const {
    return peer.short_fifos != nullptr && size <= kMaxPacketPayload &&
           peer.short_fifos->has_short_room(packet_size());
  }
  [[gnu::always_inline]] void publish(const Peer& peer) const {
    traffic.add(Ep::Kind::SharedMemory, Protocol::Eager, size);
    shm::FifoPair& fifos = *peer.short_fifos;
    std::byte* const packet = fifos.body();
    copy_bytes(write_header(packet), payload, size);
    fifos.publish(packet, packet_size());
  }
};

}  // namespace lazyverbs
