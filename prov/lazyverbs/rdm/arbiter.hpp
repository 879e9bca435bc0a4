#pragma once

#include "rdm/request.hpp"
#include "rdm/tx_reporter.hpp"
#include "transport/iface.hpp"

namespace lazyverbs {

// Runs the peers' pending queues, in order, as their Eps find room. It also keeps a peer's short
// path closed while a new send would overtake something.
class Arbiter : Immovable {
 public:
  explicit Arbiter(const IfaceParams& params);

  // Puts a request in a queue, unless it is in one.
  void schedule(Request& request, Pending queue);
  // The peer's queues or its Ep have changed.
  void reconsider(Peer& peer);
  // Its Ep has made progress, so its queued work may now go.
  void mark_stalled(Peer& peer);
  bool has_work() const { return !stalled_.empty(); }
  void progress() noexcept;

 private:
  void update_short_path(Peer& peer) const;
  // True if anything went.
  bool progress_queue(Peer& peer, PendingQueue& queue);
  void progress_peer(Peer& peer);
  void arm_retry();
  void on_retry();

  TxReporter reporter_;
  IfaceEvents& events_;
  // Peers that are ready, and have queued work that may be able to go.
  List<Peer, Stalled> stalled_;
  // Those that cost nothing until their Ep makes progress. Those with only bulk data are in no
  // list.
  List<Peer, Stalled> blocked_;
  // Queued work must leave even if the application makes no further call.
  Timer retry_timer_;
  Clock::duration retry_delay_;
  bool is_retry_armed_ = false;
};

}  // namespace lazyverbs
