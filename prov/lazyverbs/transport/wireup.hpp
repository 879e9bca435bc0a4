// Connection set-up, as far as it is the same whatever carries its messages: who wins when requests
// cross, what a listener checks, what a refusal leads to, and how long attempts go on.
#pragma once

#include "transport/iface.hpp"

namespace lazyverbs {

// Of all that RDM endpoints say to each other, on any transport.
inline constexpr uint8_t kWireVersion = 5;

enum class Refusal : uint8_t {
  None = 0,
  // The version in the same message says what this side speaks.
  Version = 1,
  // Both sides are connecting, and the other attempt stands.
  Crossed = 2,
  // An attempt that its sender has since replaced.
  Stale = 3,
  // The listener is on the wildcard address, but this is not its endpoint's.
  WrongAddress = 4,
  NoResources = 5,
  WrongKey = 6,
  // The request has waited too long behind others. The peer asks again, and its time starts afresh.
  Busy = 7,
  // It came in by another adapter than the endpoint's.
  WrongAdapter = 8,
  // That context of a scalable endpoint is not enabled. The peer asks again until its time is up.
  NoContext = 9,
};

// Logs a mismatch.
bool speaks_our_version(const Address& peer, unsigned version);

// A worker's checks of a request. `check` gives the transport's own verdict on the addresses.
template <class Iface, class Msg, class Check>
Refusal screen_request(const Iface& iface, const Msg& msg, const Address& peer, Check check) {
  if (const Refusal refusal = check(); refusal != Refusal::None) return refusal;
  if (!iface.params().key.admits(msg, peer, iface.name())) return Refusal::WrongKey;
  // Another transport's Ep hears by itself if its peer has gone, so the next try finds none.
  const Route& route = iface.params().events.route_to(peer);
  return route.ep && route.ep->transport() != Iface::kId ? Refusal::Stale : Refusal::None;
}

// An Ep that needs a connection. It removes itself from its route when that is lost.
class WireupEp : public Ep {
 public:
  // A transport passes through those that it needs. docs/connections.md has the transitions.
  enum class State : uint8_t {
    // No attempt is under way: we pause, or expect the peer's.
    Waiting,
    // For a slot in the connection cache, and then for a queue pair.
    Queued,
    // The connector, until the reply, and then until the acceptor is ready.
    Connecting,
    Confirming,
    // The acceptor, until it hears from the connector again.
    Accepting,
    Connected,
    // The two sides give up the connection by agreement.
    Disconnecting,
    // What was under way is being ended.
    Draining,
    // Without a connection, until there is work again.
    Idle,
    // No connection could be made, which the async thread is about to report.
    Unreachable,
  };

  State state() const { return state_; }
  void connect() override { wanted_ = true; }
  bool is_idle() const override { return state_ == State::Idle; }
  // Whether our own attempt stands against a request from the peer.
  bool wins_crossing() const {
    return state_ == State::Connecting && route_.address < iface_.name();
  }

 protected:
  WireupEp(TransportId transport, Iface& iface, Route& route);
  const IfaceParams& params() const { return iface_.params(); }
  virtual IfaceEvents& events() const { return params().events; }

  // In the state Waiting, it starts the next attempt.
  virtual void on_timer() = 0;
  // Releases what the current attempt holds.
  virtual void drop_attempt() = 0;
  // The same, and reports the error.
  virtual void stop_connecting(int error) = 0;
  virtual Clock::duration retry_pause(unsigned retries) const = 0;

  // It also fills in the two contexts.
  template <class Msg>
  Msg sign(Msg msg) const {
    msg.context = iface_.name().context();
    msg.peer_context = route_.address.context();
    return params().key.sign(msg, iface_.name(), route_.address);
  }
  // A refusal is logged.
  template <class Msg>
  bool is_signed_by_peer(const Msg& msg) const {
    return params().key.admits(msg, route_.address, iface_.name());
  }

  // The peer has FI_LAZYVERBS_CONNECT_TIMEOUT from its last sign of life.
  void renew_deadline();
  bool is_overdue() const { return Clock::now() >= deadline_; }
  // Both drop the attempt, and have the timer start the next.
  void wait(Clock::duration pause);
  void retry();
  void on_refused(unsigned version, Refusal refusal, int error);
  void become_ready();

  // The small members come first, where they fill the padding of the base.
  State state_ = State::Waiting;
  bool wanted_ : 1 = false;
  uint8_t retries_ : 7 = 0;
  int error_ = 0;
  Iface& iface_;
  Route& route_;
  Timer timer_;
  Clock::time_point deadline_;
};

}  // namespace lazyverbs
