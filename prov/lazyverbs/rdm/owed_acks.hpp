#pragma once

#include "rdm/sender.hpp"

namespace lazyverbs {

// The acknowledgements that an endpoint owes: one packet for each peer, however many of its
// messages a poll delivered.
class OwedAcks : Immovable {
 public:
  explicit OwedAcks(Sender& sender) : sender_(sender) {}

  void owe(Peer& peer) {
    if (peer.acks_owed++ == 0) peers_.push_back(peer);
  }
  bool any_owed() const { return !peers_.empty(); }

  void send(Peer& peer) noexcept {
    if (peer.acks_owed == 0) return;
    const Header ack{.type = PacketType::Ack, .id = peer.acks_owed};
    forget(peer);
    sender_.send_control_or_abort(peer, ack);
  }

  void send_all() noexcept {
    while (any_owed()) send(peers_.front());
  }
  static void forget(Peer& peer) {
    peer.acks_owed = 0;
    peer.in<OwedAck>().detach();
  }

 private:
  Sender& sender_;
  List<Peer, OwedAck> peers_;
};

}  // namespace lazyverbs
