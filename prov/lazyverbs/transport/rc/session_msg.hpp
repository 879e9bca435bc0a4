// What the two sides of a resumable session say to each other beneath the protocol. These packets
// are not counted, and last only as long as their connection. docs/wire-protocol.md is the
// specification.
#pragma once

#include <cstddef>
#include <cstdint>

#include "util/address.hpp"

namespace lazyverbs::rc {

struct SessionMsg {
  enum class Type : uint8_t {
    // First on each connection. `value` packets have arrived so far, and RailAddresses follow.
    Hello = 0x80,
    // What is the key on `rail` for this range of the registration `key`?
    KeyRequest,
    // If `is_done`, it is `value`. The range is what that answer holds for.
    Key,
    // Stop your end of the lane on this path. The answer names the same path.
    Fence,
    Fenced,
    // For memory that has no key on the connection's rail. A Write has the first bytes of its
    // range, and the next has the rest. A Read is answered by Data.
    Write,
    Read,
    Data,
    // The end of either, with `is_done` unless it was refused.
    Served,
  };

  Type type{};
  // Of the side that is asked, and of the side that asks.
  uint8_t rail = 0;
  uint8_t askers_rail = 0;
  uint8_t is_done = 0;
  uint32_t key = 0;
  uint64_t address = 0;
  uint64_t size = 0;
  uint32_t value = 0;
  uint32_t reserved = 0;
};
static_assert(sizeof(SessionMsg) == 32);

// No packet of the protocol begins like this.
inline bool is_session_msg(std::byte first) { return first >= std::byte{0x80}; }

// Where an endpoint listens on one rail. The port is that of its name.
struct RailAddress {
  Address::Ip ip{};
  // Of its subnet, as IPv6.
  uint8_t prefix_bits = 0;
  // Zero if it does not listen there.
  uint8_t is_set = 0;

  static RailAddress of(const Address& address, unsigned prefix_bits = 128) {
    return {address.as_ipv6(), static_cast<uint8_t>(prefix_bits), address.is_set()};
  }
};
static_assert(sizeof(RailAddress) == 18);

}  // namespace lazyverbs::rc
