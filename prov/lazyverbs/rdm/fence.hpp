#pragma once

#include "rdm/sender.hpp"

namespace lazyverbs {

// Holds up a peer's later operations until all its earlier ones are complete.
class Fence final : public Request {
 public:
  enum class Scope : uint8_t { Everything, OneSided };

  // Both give false if there is no room until after some progress.
  static bool raise(Sender& sender, Peer& peer, Scope scope = Scope::Everything) {
    if (!peer.ep) return true;
    if (!Sender::takes_more(peer, false)) return false;
    sender.submit(std::make_unique<Fence>(sender, peer, scope));
    return true;
  }
  // The adapter serves RMA and the target's processor atomics, so neither waits for the other.
  static bool order_one_sided(Sender& sender, Peer& peer, bool is_atomic) {
    if (peer.follows_atomic == is_atomic) return true;
    const bool may_overtake = peer.has_work() || (is_atomic && peer.ep && peer.ep->is_reading());
    if (may_overtake && !raise(sender, peer, Scope::OneSided)) return false;
    peer.follows_atomic = is_atomic;
    return true;
  }

  Fence(Sender& sender, Peer& peer, Scope scope) : Request(sender, peer), scope_(scope) {}

  Step progress(Ep& ep) override {
    for (const Request& earlier : peer().requests) {
      if (&earlier == this) break;
      if (scope_ == Scope::Everything ? earlier.holds_up_fence() : earlier.is_rma())
        return Step::Blocked;
    }
    if (awaits_answer()) return Step::Blocked;
    const bool needs_flush = scope_ == Scope::Everything || ep.is_reading();
    return !needs_flush || ep.flush(mark_) ? Step::Finished : Step::Blocked;
  }
  void fail(int /*error*/, int /*device_status*/) noexcept override {}
  bool is_unstarted() const override { return true; }

 private:
  bool awaits_answer() const {
    const Fifo<AwaitedAck>& awaited = peer().awaited_acks;
    for (const AwaitedAck* each = awaited.empty() ? nullptr : &awaited.front(); each != nullptr;
         each = each->next) {
      if (scope_ == Scope::Everything || (each->comp.flags & FI_ATOMIC) != 0) return true;
    }
    return false;
  }

  const Scope scope_;
  FlushMark mark_;
};

}  // namespace lazyverbs
