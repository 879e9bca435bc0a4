#pragma once

#include <array>

#include "base/pool.hpp"
#include "protocol/matcher.hpp"
#include "protocol/outbox.hpp"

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

// Stores held messages, and asks senders to keep their data when there is too much of it.
class HeldMessages : Immovable {
 public:
  HeldMessages(Outbox& outbox, size_t limit) : outbox_(outbox), limit_(limit) {}

  // With room for the message's bytes, unless it is offered.
  HeldMessage& create(const Arrival& arrival, bool offered);
  void destroy(HeldMessage& message) noexcept;

  size_t capacity() const { return pool_.capacity(); }
  size_t bytes() const { return bytes_; }

  bool floods(Peer& peer) const;
  // Call it before the peer's session ends. What it has left here still counts.
  void on_lost(Peer& peer);

  // Call these after create() and destroy(), where sending is possible.
  void throttle_if_full(Peer& peer);
  void resume_if_drained() noexcept {
    if (bytes_ >= limit_ / 2) return;
    inherited_past_throttle_ = 0;
    if (!throttled_.empty()) resume();
  }

 private:
  static size_t cost_of(const HeldMessage& message);
  void resume() noexcept;

  Outbox& outbox_;
  Pool<HeldMessage> pool_;
  const size_t limit_;
  size_t bytes_ = 0;
  List<Peer, Throttled> throttled_;
  // From lost connections, so that connecting afresh buys a flooder nothing.
  uint32_t inherited_past_throttle_ = 0;
  size_t orphaned_offers_ = 0;
};

}  // namespace lazyverbs
