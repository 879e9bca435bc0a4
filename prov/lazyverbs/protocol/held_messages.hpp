#pragma once

#include <array>

#include "base/pool.hpp"
#include "protocol/matcher.hpp"
#include "protocol/packet.hpp"
#include "protocol/peer.hpp"

namespace lazyverbs {

struct Claimed;

// A message that came before its receive.
struct HeldMessage : Matcher::Message, ListNode<Claimed> {
  Arrival arrival;
  // The peer's session when it came.
  uint32_t session;
  // Either the bytes are here, or on their way, or the sender has them under `sender_id`.
  bool offered;
  bool whole;
  uint32_t sender_id;
  Grant first_grant;
  std::byte* bytes;
  const void* claimed_by;
  std::array<std::byte, 64> small;
};

// Stores held messages, and counts all the memory that they take, in total and for each peer.
class HeldMessages : Immovable {
 public:
  // With room for the message's bytes, unless it is offered.
  HeldMessage& create(const Arrival& arrival, bool offered);
  void destroy(HeldMessage& message) noexcept;

  size_t capacity() const { return pool_.capacity(); }
  size_t bytes() const { return bytes_; }

 private:
  Pool<HeldMessage> pool_;
  size_t bytes_ = 0;
};

}  // namespace lazyverbs
