// How an Ep gives up its connection by agreement, and keeps its session for the next.
//
// Each side stops posting, waits until all that it has posted is complete, and then says Fin. Once
// a side has both said and heard it, nothing is on its way in either direction.
#include "transport/rc/ep.hpp"
#include "util/settings.hpp"

namespace lazyverbs::rc {

uint64_t Ep::last_use() noexcept {
  // Short sends leave no trace, so the next must take the general path.
  qp_->sends().close_fast_path();
  return qp_->last_use();
}

void Ep::evict() noexcept {
  if (state_ == State::Connected) return start_disconnect();
  if (seems_unreachable()) error_ = -FI_EHOSTUNREACH;
  wait({});
}

bool Ep::on_signal(Bytes packet) {
  // The connector's first packet, which only opens the connection.
  if (packet.empty()) return true;
  const Signal kind = packet.size() == 1 ? static_cast<Signal>(packet[0]) : Signal();
  if (kind == Signal::Closed) on_peer_closing();
  if (kind == Signal::Closed || kind == Signal::Nothing) return true;
  if (kind != Signal::Fin || std::exchange(flags_.heard_fin, true)) return false;
  timer_.arm({});
  return true;
}

void Ep::start_disconnect() {
  enter(State::Disconnecting);
  iface().conn_cache().note(*this, ConnCache::State::Closing);
  // Work may come in from here on, and is then done on the next connection.
  wanted_ = false;
  set_status(Status::Connecting);
  events().on_paused(route_);
  timer_.arm({});
}

void Ep::continue_disconnect() {
  events().drain();
  if (state_ != State::Disconnecting) return;
  SendQueue& sends = qp_->sends();
  if (!flags_.said_fin && (sends.idle() || posted(sends.flush(fin_mark_)))) {
    flags_.said_fin = send_signal(Signal::Fin);
  } else if (flags_.said_fin && sends.idle()) {
    // This wakes a peer whose application does not poll.
    if (can_hear_after_disconnect()) connection_->disconnect();
    if (flags_.heard_fin) return fail(-FI_ECONNRESET);
  }
  if (state_ != State::Disconnecting) return;
  if (time_in_state() > patience_for_fin()) return fail(-FI_ETIMEDOUT);
  check_back_soon();
}

void Ep::resume() {
  renew_deadline();
  error_ = 0;
  wait({});
}

void Ep::connect() {
  if (wanted_) return;
  wanted_ = true;
  if (state_ == State::Idle) resume();
}

bool Ep::is_long_idle() const {
  return state_ == State::Idle && time_in_state() > settings().connect_timeout;
}

}  // namespace lazyverbs::rc
