#pragma once

#include "transport/rc/handshake.hpp"
#include "util/random.hpp"

namespace lazyverbs::rc {

// What an Ep knows of its peer across connections: which requests are out of date, and whether the
// peer still remembers what has passed between the two.
class Session {
 public:
  // Names all since the two sides last lost a connection. Zero if there is nothing.
  uint64_t id() const { return id_; }
  void forget() { id_ = 0; }

  bool is_with(const Handshake& request) const { return request.incarnation == peer_incarnation_; }
  bool is_stale(const Handshake& request) const {
    return request.incarnation == peer_incarnation_ && request.attempt <= last_attempt_;
  }
  // For a request that is taken up, or a reply. The peer's earlier requests are then stale.
  void note(const Handshake& handshake) {
    peer_incarnation_ = handshake.incarnation;
    last_attempt_ = handshake.attempt;
  }

  // The id that holds if the connection that we are accepting comes up.
  uint64_t propose(uint64_t kept_by_peer) {
    return proposed_ = kept_by_peer != 0 && kept_by_peer == id_ ? id_ : random_word() | 1;
  }
  uint64_t proposed() const { return proposed_; }
  // False if that ends another session, which the peer has then forgotten.
  bool join(uint64_t id) {
    const uint64_t before = std::exchange(id_, id);
    return before == 0 || before == id;
  }

 private:
  uint64_t peer_incarnation_ = 0;
  uint64_t last_attempt_ = 0;
  uint64_t id_ = 0;
  uint64_t proposed_ = 0;
};

}  // namespace lazyverbs::rc
