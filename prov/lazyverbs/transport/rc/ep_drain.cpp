// The end of an Ep's connection: its queue pair is drained, and the Ep is then lost, goes idle or
// connects again.
#include "transport/rc/ep.hpp"

namespace lazyverbs::rc {

void Ep::abort(int error) {
  flags_.discarding = true;
  if (qp_) qp_->admit_packets(false);
  give_up(error);
}

int Ep::on_failed_completion(const ibv_wc& wc) {
  const bool flushed = wc.status == IBV_WC_WR_FLUSH_ERR;
  const int error = error_of(wc.status);
  if (flushed || !SendQueue::is_send(wc)) {
    fail_after_peer();
  } else {
    // The others on this connection did nothing wrong, unless the peer is gone for them too.
    fail(error == -FI_ETIMEDOUT ? error : -FI_ECONNABORTED);
    // The queue pair's event may have come first, and says less.
    if (error == -FI_ETIMEDOUT && error_ == -FI_ECONNABORTED) error_ = error;
  }
  return flushed ? error_ : error;
}

void Ep::fail(int error) {
  start_draining(error);
  if (connection_) connection_->disconnect();
  timer_.arm({});
}

// The queue pair may have refused a request. drained() waits for the peer's disconnect.
void Ep::fail_after_peer() {
  flags_.used ? start_draining(-FI_ECONNABORTED) : fail(-FI_ECONNABORTED);
}

void Ep::give_up(int error) {
  deadline_ = Clock::time_point::min();
  fail(error);
}

void Ep::start_draining(int error) {
  if (state_ == State::Draining) return;
  enter(State::Draining);
  abandon_request();
  iface().cancel_qp(*this);
  error_ = error;
  if (flags_.used && !has_exchanged_fin()) set_status(Status::Failing);
  iface().conn_cache().note(*this, qp_ ? ConnCache::State::Closing : ConnCache::State::None);
  if (qp_) qp_->begin_drain();
  timer_.arm({});
}

bool Ep::awaits_peers_disconnect() const {
  return state_ == State::Draining && connection_ &&
         connection_->state() != Connection::State::Ended && time_in_state() < kWaitForRefusedPeer;
}

bool Ep::drained() {
  // A device that is gone completes nothing, and another library may take the last event.
  constexpr std::chrono::milliseconds kWaitForSends{3000};
  constexpr std::chrono::milliseconds kWaitForReceives{500};
  if (!qp_) return true;
  // Taken before polling, so that the poll has whatever came in that time.
  const auto waited = time_in_state();
  const VerbsQp::Drain drain = qp_->drain(events());
  if (awaits_peers_disconnect()) return false;
  const auto limit = drain == VerbsQp::Drain::Sending ? kWaitForSends : kWaitForReceives;
  if (drain != VerbsQp::Drain::Done && waited < limit) return false;
  abandon_sends();
  return true;
}

void Ep::abandon_sends() {
  qp_->sends().abandon([&](Completion comp) { events().on_completion(route_, comp, error_, 0); });
}

// An attempt that carried nothing has lost nothing, as long as another can follow.
bool Ep::has_lost_nothing() const {
  const bool may_go_on = request_ || (wanted_ ? !is_overdue() : session_.id() != 0);
  return has_exchanged_fin() || (!flags_.used && !flags_.discarding && may_go_on);
}

void Ep::end_connection(bool is_intact) {
  IfaceEvents& user = events();
  Route& route = route_;
  const int error = error_;
  const bool was_agreed = has_exchanged_fin();
  const bool had_qp = qp_ != nullptr;
  drop_attempt();
  // Some devices keep a destroyed QP's completions, and its number may be given out again.
  if (had_qp) user.drain();
  if (!is_intact && !request_) {
    route.ep.reset();
    return user.on_lost(route, error);
  }
  set_status(Status::Connecting);
  if (std::exchange(flags_, {}).used) renew_deadline();
  fin_mark_.reset();
  if (!is_intact) {
    wanted_ = false;
    session_.forget();
    user.on_lost(route, error);
  }
  if (request_) return accept();
  if (wanted_ && !was_agreed) return retry();
  enter(State::Idle);
  if (wanted_) resume();
}

}  // namespace lazyverbs::rc
