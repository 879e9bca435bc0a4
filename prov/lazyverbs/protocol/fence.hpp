#pragma once

#include "protocol/outbox.hpp"

namespace lazyverbs {

// Holds up a peer's later operations until all its earlier ones are complete.
class Fence final : public Operation {
 public:
  // False if there is no room until after some progress.
  static bool raise(Outbox& outbox, Peer& peer) {
    if (!peer.channel) return true;
    if (!Outbox::takes_more(peer, false)) return false;
    outbox.submit(std::make_unique<Fence>(outbox, peer));
    return true;
  }

  using Operation::Operation;

  Step issue(Channel& channel) override {
    for (const Operation& earlier : peer().operations) {
      if (&earlier == this) break;
      if (earlier.holds_up_fence()) return Step::Blocked;
    }
    return peer().awaited_acks.empty() && channel.flush(mark_) ? Step::Finished : Step::Blocked;
  }
  void fail(int /*error*/, int /*device_status*/) noexcept override {}
  bool is_unstarted() const override { return true; }

 private:
  FlushMark mark_;
};

}  // namespace lazyverbs
