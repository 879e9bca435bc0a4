// What two endpoints on one node tell each other over their socket. docs/wire-protocol.md is the
// specification.
#pragma once

#include <array>

#include "base/descriptor.hpp"
#include "link/wire_version.hpp"

namespace lazyverbs::shm {

inline constexpr uint32_t kGreetingMagic = 0x53565a4c;  // "LZVS"

// The first six bytes keep their meaning in every version.
struct Greeting {
  enum class Kind : uint8_t {
    // From the dialer. It has no files: a stopped peer would keep them in flight.
    Hello = 0,
    // From the acceptor, with its pulse, its bell and the segment.
    Welcome = 1,
    // From the dialer, which has mapped them all, with its own pulse and bell.
    Confirm = 2,
    // In place of a Welcome. Both sides are dialling, and the other attempt stands.
    Crossed = 3,
    // In place of a Welcome or a Ready. These two cannot share memory.
    Refused = 4,
    // At any time later: the ring has waited long, so let the service thread read it.
    Nudge = 5,
    // In place of a Welcome.
    WrongKey = 6,
    // From the acceptor: it has mapped those too.
    Ready = 7,
  };

  uint32_t magic = kGreetingMagic;
  uint8_t version = kWireVersion;
  Kind kind = Kind::Hello;
  // The sender's name.
  uint16_t port = 0;
  Address::Ip ip{};
  // The size that the dialer can afford, and then the one that the acceptor chose.
  uint32_t ring_size = 0;
  // The bit to ring in the bell that comes with it.
  uint32_t bell_bit = 0;
  // Of the sender's auth_key, in a Hello, a Welcome or a Confirm.
  uint64_t proof = 0;
};
static_assert(sizeof(Greeting) == 40);

// A greeting as it arrived.
struct Letter {
  static constexpr size_t kMaxFiles = 4;

  Greeting greeting;
  // The pulse, the bell, in a Welcome the segment, and last the bell's event if it has one.
  std::array<Descriptor, kMaxFiles> files;
};

}  // namespace lazyverbs::shm
