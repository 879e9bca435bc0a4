// What two RDM endpoints tell each other in the connection manager's private data.
// docs/wire-protocol.md is the specification.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <optional>

#include "transport/wireup.hpp"
#include "util/address.hpp"
#include "util/bytes.hpp"

namespace lazyverbs::rc {

inline constexpr uint32_t kHandshakeMagic = 0x52565a4c;  // "LZVR"

// A request that has waited longer is answered with Busy.
inline constexpr std::chrono::seconds kLongestTimeInLine{1};

// Packets of one byte, which are too short to be the protocol's.
enum class Signal : uint8_t {
  // We have stopped posting, and all that we posted is complete.
  Fin = 1,
  // The endpoint is closing. A disconnect says so too, but is sent only once and may be lost.
  Closed = 2,
  // It stands in for an empty read, which may not follow another read. iWARP has no need of it.
  Nothing = 3,
  // Only on iWARP, where it begins a ScratchSignal.
  Scratch = 4,
};

// Names a byte that the peer may read, to learn that what it has sent has arrived.
struct [[gnu::packed]] ScratchSignal {
  Signal kind = Signal::Scratch;
  uint32_t key = 0;
  uint64_t address = 0;
};
static_assert(sizeof(ScratchSignal) < kMinPacketHeader);

// A pair of rails, one at each side.
struct Path {
  uint8_t local = 0;
  uint8_t remote = 0;

  bool operator==(const Path&) const = default;
};

// The first six bytes keep their meaning in every version.
struct Handshake {
  // The sender can resume a session on another connection, and will if the receiver can too.
  static constexpr uint8_t kResumes = 1;
  // The connection is a further lane of such a session.
  static constexpr uint8_t kLane = 2;

  // As its receiver sees it.
  Path path() const {
    return {static_cast<uint8_t>(rails >> 4), static_cast<uint8_t>(rails & 0xf)};
  }
  void set_path(Path senders) { rails = static_cast<uint8_t>(senders.remote << 4 | senders.local); }

  uint32_t magic = kHandshakeMagic;
  uint8_t version = kWireVersion;
  Refusal refusal = Refusal::None;
  // Where the sender listens. With the connection's source IP, this is its name.
  uint16_t port = 0;
  // Random, and new for each endpoint: it tells a restarted peer from a crossed connect.
  uint64_t incarnation = 0;
  // In a request, its number. In a reply, that of the sender's latest request to anyone.
  uint64_t attempt = 0;
  // In a request, the session that its sender has kept, or zero. In an acceptance, the one that
  // holds.
  uint64_t session = 0;
  // Of the sender's auth_key.
  uint64_t proof = 0;
  // The sender's and the receiver's, where their endpoints are scalable.
  uint8_t context = 0;
  uint8_t peer_context = 0;
  uint8_t flags = 0;
  uint8_t rails = 0;
  // A request from a further rail has another source than its sender's name. These are the last
  // bytes of that name.
  std::array<uint8_t, 4> name_end{};
};
static_assert(sizeof(Handshake) == 48);

// Such a request in full. The first four bytes of the name, as IPv6, are those of the source. The
// proof covers the name, and so needs to cover no more of this.
struct RailRequest {
  void set_name(const Address& name) {
    const Address::Ip ip = name.as_ipv6();
    std::copy_n(&ip[4], name_middle.size(), name_middle.begin());
    std::copy_n(&ip[12], handshake.name_end.size(), handshake.name_end.begin());
  }
  Address name_from(const Address& source) const {
    Address::Ip ip = source.as_ipv6();
    std::ranges::copy(name_middle, &ip[4]);
    std::ranges::copy(handshake.name_end, &ip[12]);
    return Address::from_ipv6(ip);
  }

  Handshake handshake;
  std::array<uint8_t, 8> name_middle{};
};

// Nothing if the bytes are not from lazyverbs. Of another version, only the first six count.
inline std::optional<Handshake> parse_handshake(Bytes data) {
  constexpr size_t kStablePrefix = 6;
  Handshake handshake;
  if (data.size() < kStablePrefix) return std::nullopt;
  std::memcpy(static_cast<void*>(&handshake), data.data(), std::min(data.size(), sizeof handshake));
  if (handshake.magic != kHandshakeMagic) return std::nullopt;
  if (handshake.version == kWireVersion && data.size() < sizeof handshake) return std::nullopt;
  return handshake;
}

}  // namespace lazyverbs::rc
