#pragma once

#include "rdm/ack_queue.hpp"
#include "rdm/arbiter.hpp"
#include "rdm/request_table.hpp"
#include "rdm/rkey_cache.hpp"
#include "rdm/traffic.hpp"

namespace lazyverbs {

class Transports;

// The sending half of an endpoint. It owns each request from its submission until a completion or a
// reply ends it, or its peer is lost. Requests use the parts that are public here.
class Sender : Immovable {
 public:
  explicit Sender(Transports& transports);

  // False if the caller should get -FI_EAGAIN rather than queue more.
  static bool takes_more(const Peer& peer, bool copies);
  // False if the peer has asked for more answers than the protocol lets it leave unread.
  static bool may_reply(const Peer& peer);
  // Queues a new request of the application's, connecting if need be.
  void submit(std::unique_ptr<Request> request);
  // Takes over a request that a peer's packet began.
  void adopt(std::unique_ptr<Request> request);
  // For a request at the head of the ordered queue, which then finishes.
  void hand_over(Request& from, std::unique_ptr<Request> to);
  void send_control(Peer& peer, const PackedHeader& header, Bytes payload = {});
  // The same where nothing may throw. Without the memory to queue it, the peer's Ep is given up.
  void send_control_or_abort(Peer& peer, const Header& header) noexcept;
  // Ends a request of which nothing has left yet, if there is one.
  void cancel(const void* context);

  void on_completion(Peer& peer, Completion comp, int error, int device_status) {
    if (!comp.is_private() && error == 0) [[likely]] {
      reporter.complete(comp);
    } else {
      on_unusual_completion(peer, comp, error, device_status);
    }
  }
  // False if the packet is malformed.
  bool on_reply(Peer& peer, Packet& packet);
  // With a listing of zero, the peer wants the withheld messages.
  void on_flow_control(Peer& peer, uint32_t listing);
  void on_lost(Peer& peer, int error) noexcept;
  // As on_lost, but what has not yet started is kept.
  void on_restarted(Peer& peer) noexcept;

  // Whether closing would lose nothing that the application takes for sent.
  static bool is_flushed(Peer& peer);
  // For closing. The peer's Ep must be gone.
  static void discard(Peer& peer) noexcept;

  TxReporter reporter;
  Traffic traffic;
  Keepalive keepalive;
  RequestTable requests;
  Arbiter arbiter;
  AckQueue acks{reporter, keepalive};
  RkeyCache rkeys;
  // Only then does a key tell us anything.
  const bool has_provider_keys;
  // An RTS may wait long, so together they pin only a share of what the process may lock.
  ssize_t rts_pin_budget;

 private:
  void on_unusual_completion(Peer& peer, Completion comp, int error, int device_status) noexcept;

  Transports& transports_;
};

}  // namespace lazyverbs
