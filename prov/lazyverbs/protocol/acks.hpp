#pragma once

#include "protocol/outbox.hpp"

namespace lazyverbs {

// The acknowledgements that an endpoint owes: one packet for each peer, however many of its
// messages a poll delivered.
class Acks : Immovable {
 public:
  explicit Acks(Outbox& outbox) : outbox_(outbox) {}

  void owe(Peer& peer) {
    if (peer.acks_owed++ == 0) creditors_.push_back(peer);
  }
  bool any_owed() const { return !creditors_.empty(); }

  void pay(Peer& peer) noexcept;
  void pay_all() noexcept {
    while (any_owed()) pay(creditors_.front());
  }
  static void forget(Peer& peer) {
    peer.acks_owed = 0;
    peer.in<OwedAcks>().detach();
  }

 private:
  Outbox& outbox_;
  List<Peer, OwedAcks> creditors_;
};

}  // namespace lazyverbs
