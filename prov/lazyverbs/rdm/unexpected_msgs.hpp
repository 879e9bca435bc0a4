#pragma once

#include <array>

#include "rdm/matcher.hpp"
#include "rdm/packet.hpp"
#include "rdm/peer.hpp"
#include "util/pool.hpp"

namespace lazyverbs {

struct Claimed;

// A message that came before its receive.
struct UnexpectedMsg : Matcher::Message, ListNode<Claimed> {
  Arrival arrival;
  // The peer's session when it came.
  uint32_t session;
  // Either the bytes are here, or on their way, or the sender has them under `sender_id`.
  bool is_rts;
  bool whole;
  uint32_t sender_id;
  RndvFrag first_frag;
  std::byte* bytes;
  const void* claimed_by;
  std::array<std::byte, 64> small;
};

// Stores unexpected messages, and counts all the memory that they take, in total and for each peer.
class UnexpectedMsgs : Immovable {
 public:
  // With room for the message's bytes, unless only its RTS has come.
  UnexpectedMsg& create(const Arrival& arrival, bool is_rts);
  void destroy(UnexpectedMsg& message) noexcept;

  size_t capacity() const { return pool_.capacity(); }
  size_t bytes() const { return bytes_; }

 private:
  Pool<UnexpectedMsg> pool_;
  size_t bytes_ = 0;
};

}  // namespace lazyverbs
