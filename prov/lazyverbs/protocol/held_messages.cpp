#include "protocol/held_messages.hpp"

#include <new>

namespace lazyverbs {

size_t HeldMessages::cost_of(const HeldMessage& message) {
  return message.offered ? 0 : sizeof message + message.arrival.size;
}

HeldMessage& HeldMessages::create(const Arrival& arrival, bool offered) {
  if (!pool_.reserve()) throw std::bad_alloc();
  const bool fits = offered || arrival.size <= sizeof(HeldMessage::small);
  std::byte* large = fits ? nullptr : new std::byte[arrival.size];
  HeldMessage& message = pool_.take();
  message.source = arrival.source;
  message.tag = arrival.label.tag;
  message.arrival = arrival;
  message.session = arrival.source->session;
  message.offered = offered;
  message.whole = false;
  message.bytes = fits ? message.small.data() : large;
  bytes_ += cost_of(message);
  Peer& peer = *arrival.source;
  if (offered) ++peer.held_offers;
  if (peer.in<Throttled>().attached())
    peer.bytes_past_throttle += static_cast<uint32_t>(cost_of(message));
  return message;
}

void HeldMessages::destroy(HeldMessage& message) noexcept {
  bytes_ -= cost_of(message);
  if (message.offered) {
    message.session == message.source->session ? --message.source->held_offers : --orphaned_offers_;
  }
  if (message.bytes != message.small.data()) delete[] message.bytes;
  pool_.give_back(message);
}

void HeldMessages::throttle_if_full(Peer& peer) {
  // Early, to leave room for what is already on its way.
  if (bytes_ < limit_ - limit_ / 8 || peer.in<Throttled>().attached()) return;
  outbox_.send_control(peer, Preamble({.type = PacketType::Throttle, .id = 1}));
  throttled_.push_back(peer);
  peer.bytes_past_throttle = inherited_past_throttle_;
}

// Both limits are far above what a peer that keeps to the protocol can have on its way.
bool HeldMessages::floods(Peer& peer) const {
  constexpr size_t kMaxPastThrottle = size_t{64} << 20;
  constexpr uint32_t kMaxOffers = 65536;
  return peer.held_offers > (orphaned_offers_ > 4 * kMaxOffers ? 0 : kMaxOffers) ||
         (peer.in<Throttled>().attached() && peer.bytes_past_throttle > kMaxPastThrottle);
}

void HeldMessages::on_lost(Peer& peer) {
  orphaned_offers_ += std::exchange(peer.held_offers, 0);
  if (!peer.in<Throttled>().attached()) return;
  inherited_past_throttle_ = std::max(inherited_past_throttle_, peer.bytes_past_throttle);
  peer.in<Throttled>().detach();
}

void HeldMessages::resume() noexcept {
  try {
    while (!throttled_.empty()) {
      outbox_.send_control(throttled_.front(), Preamble({.type = PacketType::Throttle, .id = 0}));
      throttled_.pop_front();
    }
  } catch (const std::bad_alloc&) {
    // The rest stay throttled, which is only slower, until the next message is taken.
    return;
  }
}

}  // namespace lazyverbs
