// The packets that RDM endpoints exchange. docs/wire-protocol.md is the specification.
#pragma once

#include <rdma/fabric.h>
#include <rdma/fi_rma.h>

#include <array>
#include <bit>
#include <cstdint>
#include <cstring>
#include <optional>

#include "transport/ep.hpp"
#include "util/bytes.hpp"

namespace lazyverbs {

static_assert(std::endian::native == std::endian::little, "the wire format is little-endian");

enum class PacketType : uint8_t {
  // A whole message.
  EagerOnly = 1,
  // The first part of a message of `id` bytes. EagerMiddle packets carry the rest.
  EagerFirst = 2,
  EagerMiddle = 3,
  // A message that waits at its sender, as request `id`. The body is an RtsBody.
  Rts = 4,
  // To the sender's request: supply `value` bytes in all. The body is the receiver's id.
  Cts = 5,
  // To the receiver's request: the next bytes, as a RndvFrag to read or as they are.
  RndvFrag = 6,
  RndvData = 7,
  // To the sender's request: the oldest fragment has been read; the receiver has all it wants.
  RndvAck = 8,
  Ats = 9,
  // `id` more messages that asked for it have been delivered.
  Ack = 10,
  // Withhold every message, and list them from the first as listing `id`. Zero ends that.
  FlowControl = 11,
  // A write of `value` bytes has been placed, or if `id` is not zero, a read is done. The body has
  // the handles of the regions in which that is counted.
  Accessed = 12,
  // `id` names the request. The body is its segments, operands and compare values.
  Atomic = 13,
  // In place of an Ack: what an atomic or a Read fetched, or if `id` is not zero, its refusal.
  Result = 14,
  // A message of `id` bytes to be copied at once from the sender's memory. The body is its address.
  EagerCma = 15,
  // A withheld message, as request `id`. The body is a ListedBody.
  Listed = 16,
  // To the sender's request: the receiver now holds that listed message as an RTS.
  Held = 17,
  // Request `id` wants to read, or if `value` is not zero, to write. The body is an
  // RkeyRequestBody.
  RkeyRequest = 18,
  // To that request. The body is an Rkey, or empty for a refusal.
  Rkey = 19,
  // RMA for the peer's processor. The body is an fi_rma_iov, and a Write's bytes. `value` is zero
  // for a whole operation, and for a piece, the handle of its region.
  Write = 20,
  Read = 21,
};

struct Header {
  static constexpr uint8_t kTagged = 1;
  // Eight bytes of CQ data follow the header.
  static constexpr uint8_t kHasData = 2;
  static constexpr uint8_t kWantsAck = 4;
  static constexpr uint8_t kKnownFlags = kTagged | kHasData | kWantsAck;

  PacketType type{};
  uint8_t flags = 0;
  uint16_t reserved = 0;
  uint32_t id = 0;
  // The tag, in the packets that begin a message.
  uint64_t value = 0;
};
static_assert(sizeof(Header) == kMinPacketHeader);

// Memory that the peer may read.
struct RndvFrag {
  uint64_t address = 0;
  uint32_t key = 0;
  uint32_t size = 0;
};

struct RtsBody {
  uint64_t size = 0;
  // For the message's first bytes. It may be empty.
  RndvFrag first{};
};
static_assert(sizeof(RtsBody) == 24);

struct ListedBody {
  uint64_t size = 0;
  uint32_t listing = 0;
  // Not zero if the sender has no more for now.
  uint32_t is_last = 0;
};

struct RkeyRequestBody {
  fi_rma_iov range;
  // Where the peer can revoke its answer. The address is zero if that is not going to be kept.
  RemoteMemory word;
};

// What identifies a message, whichever way its bytes travel.
struct Envelope {
  uint64_t tag = 0;
  uint64_t data = 0;
  // FI_MSG or FI_TAGGED, and FI_REMOTE_CQ_DATA if there is data.
  uint64_t flags = 0;

  uint64_t send_entry_flags() const { return FI_SEND | (flags & ~FI_REMOTE_CQ_DATA); }
  uint8_t header_flags() const {
    return ((flags & FI_TAGGED) != 0 ? Header::kTagged : 0) |
           ((flags & FI_REMOTE_CQ_DATA) != 0 ? Header::kHasData : 0);
  }
};

// Builds what precedes a packet's payload.
class PackedHeader {
 public:
  explicit PackedHeader(const Header& header) { append(header); }
  PackedHeader(PacketType type, const Envelope& envelope, uint32_t id = 0, uint8_t more_flags = 0)
      : PackedHeader({.type = type,
                      .flags = static_cast<uint8_t>(envelope.header_flags() | more_flags),
                      .id = id,
                      .value = envelope.tag}) {
    if ((envelope.flags & FI_REMOTE_CQ_DATA) != 0) append(envelope.data);
  }

  template <class T>
  PackedHeader& append(const T& body) {
    std::memcpy(bytes_.data() + size_, &body, sizeof body);
    size_ += sizeof body;
    return *this;
  }
  Bytes bytes() const { return {bytes_.data(), size_}; }

 private:
  size_t size_ = 0;
  std::array<std::byte, kMaxPacketHeader> bytes_;
};

// A packet from a peer. Nothing in it is trusted.
struct Packet {
  Header header;
  uint64_t data = 0;
  Bytes body;

  static std::optional<Packet> parse(Bytes bytes) {
    Packet packet{.header = {}, .body = bytes};
    if (!packet.take(packet.header) || (packet.header.flags & ~Header::kKnownFlags) != 0 ||
        packet.header.reserved != 0 ||
        (packet.has(Header::kHasData) && !packet.take(packet.data))) {
      return std::nullopt;
    }
    return packet;
  }

  bool has(uint8_t flag) const { return (header.flags & flag) != 0; }

  Envelope envelope() const {
    const bool tagged = has(Header::kTagged);
    return {tagged ? header.value : 0, data,
            (tagged ? FI_TAGGED : FI_MSG) | (has(Header::kHasData) ? FI_REMOTE_CQ_DATA : 0)};
  }

  // Copies a field off the front of the body.
  template <class T>
  [[nodiscard]] bool take(T& field) {
    if (body.size() < sizeof field) return false;
    std::memcpy(static_cast<void*>(&field), body.data(), sizeof field);
    body = body.subspan(sizeof field);
    return true;
  }
};

}  // namespace lazyverbs
