#pragma once

#include "rdm/outbox.hpp"

namespace lazyverbs {

// The acknowledgements that an endpoint owes: one packet for each peer, however many of its
// messages a poll delivered.
class Acks : Immovable {
 public:
  explicit Acks(Outbox& outbox) : outbox_(outbox) {}

  void owe(Peer& peer) {
    if (peer.acks_owed++ == 0) peers_.push_back(peer);
  }
  bool any_owed() const { return !peers_.empty(); }

  void send(Peer& peer) noexcept;
  void send_all() noexcept {
    while (any_owed()) send(peers_.front());
  }
  static void forget(Peer& peer) {
    peer.acks_owed = 0;
    peer.in<OwedAcks>().detach();
  }

 private:
  Outbox& outbox_;
  List<Peer, OwedAcks> peers_;
};

}  // namespace lazyverbs
