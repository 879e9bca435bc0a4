#pragma once

#include "rdm/peer.hpp"
#include "transport/iface.hpp"
#include "util/settings.hpp"

namespace lazyverbs {

// Checks on a peer now and then, for as long as anything waits for it. A node that loses power
// sends no disconnect, and only traffic finds that out.
class Keepalive : Immovable {
 public:
  explicit Keepalive(const IfaceParams& params)
      : events_(params.events), timer_(params.executor, [this] { check_all(); }) {}

  void watch(Peer& peer) {
    if (!peer.in<Watched>().attached()) add(peer);
  }

 private:
  void arm() { timer_.arm(settings().connect_timeout / 4); }
  [[gnu::noinline]] void add(Peer& peer) {
    if (watched_.empty()) arm();
    watched_.push_back(peer);
  }
  void check_all() {
    events_.drain();
    for (auto next = watched_.begin(); next != watched_.end();) {
      Peer& peer = *next;
      ++next;
      if (!peer.has_work()) {
        peer.in<Watched>().detach();
      } else if (peer.ep) {
        peer.ep->check();
      }
    }
    if (!watched_.empty()) arm();
  }

  IfaceEvents& events_;
  List<Peer, Watched> watched_;
  Timer timer_;
};

}  // namespace lazyverbs
