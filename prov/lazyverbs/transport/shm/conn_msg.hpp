// What two endpoints on one node tell each other over their socket. docs/wire-protocol.md is the
// specification.
#pragma once

#include <array>

#include "transport/wireup.hpp"
#include "util/fd.hpp"

namespace lazyverbs::shm {

inline constexpr uint32_t kConnMsgMagic = 0x53565a4c;  // "LZVS"

// The first six bytes keep their meaning in every version.
struct ConnMsg {
  enum class Kind : uint8_t {
    // From the connector. It has no files: a stopped peer would keep them in flight.
    Request = 0,
    // From the acceptor, with its liveness word, its doorbell and the segment.
    Reply = 1,
    // From the connector, which has mapped them all, with its own liveness word and doorbell.
    Confirm = 2,
    // In place of a Reply. Both sides are connecting, and the other attempt stands.
    Crossed = 3,
    // In place of a Reply or a Ready. These two cannot share memory.
    Refused = 4,
    // At any time later: the ring has waited long, so let the async thread read it.
    Wakeup = 5,
    // In place of a Reply.
    WrongKey = 6,
    // From the acceptor: it has mapped those too.
    Ready = 7,
    // In place of a Reply. That context of a scalable endpoint is not enabled.
    NoContext = 8,
  };

  uint32_t magic = kConnMsgMagic;
  uint8_t version = kWireVersion;
  Kind kind = Kind::Request;
  // The sender's name.
  uint16_t port = 0;
  Address::Ip ip{};
  // The size that the connector can afford, and then the one that the acceptor chose.
  uint32_t ring_size = 0;
  // The bit to ring in the doorbell that comes with it.
  uint32_t doorbell_bit = 0;
  // Of the sender's auth_key, in a Request, a Reply or a Confirm.
  uint64_t proof = 0;
  // The sender's and the receiver's, where their endpoints are scalable.
  uint8_t context = 0;
  uint8_t peer_context = 0;
  std::array<uint8_t, 6> reserved{};
};
static_assert(sizeof(ConnMsg) == 48);

// A connection message as it arrived.
struct ReceivedMsg {
  static constexpr size_t kMaxFiles = 4;

  ConnMsg msg;
  // The liveness word, the doorbell, in a Reply the segment, and last the doorbell's event if it
  // has one.
  std::array<Fd, kMaxFiles> files;
};

}  // namespace lazyverbs::shm
