// An Ep's traffic, and its end. rc_ep_setup.cpp has its beginning.
#include "transport/rc/ep.hpp"

#include <algorithm>

#include "util/settings.hpp"

namespace lazyverbs::rc {

using namespace std::chrono_literals;

Ep::Ep(Station& station, Route& route)
    : lazyverbs::Ep(Kind::Verbs, Status::Connecting),
      station_(station),
      route_(route),
      timer_(station.params().executor, [this] { on_timer(); }),
      deadline_(Clock::now() + settings().connect_timeout) {}

bool Ep::posted(int result) {
  qp_->note_use();
  if (result != 0 && result != -FI_EAGAIN) fail(result);
  return result == 0;
}

bool Ep::send(Bytes header, IoSlice payload, Completion completion) {
  return phase_ == Phase::Open && posted(qp_->send(header, payload, completion));
}

bool Ep::send_signal(Signal signal, Completion completion) {
  return posted(qp_->send(bytes_of(signal), {}, completion, IBV_SEND_SIGNALED));
}

bool Ep::get(MutableBytes into, const MemHandle* memh, RemoteMemory from, Completion completion) {
  if (phase_ == Phase::Open && into.empty() && qp_->sends().is_reading())
    return send_signal(Signal::Nothing, completion);
  return phase_ == Phase::Open && posted(qp_->get(into, memh, from, completion));
}

bool Ep::put(IoSlice from, const MemHandle* memh, RemoteMemory to, Completion completion) {
  return phase_ == Phase::Open && posted(qp_->put(from, memh, to, completion));
}

Result<MemHandle> Ep::reg(Bytes range, RegFor purpose, MrDesc desc) {
  return station_.params().mr_cache.reg(station_.queues()->pd(), range, purpose, desc);
}

bool Ep::notify_on_progress() {
  qp_->notify_on_progress();
  return qp_->sends().depends_only_on_own_completions();
}

// No marker goes while a read is under way, but that finds out by itself if the peer is gone.
void Ep::check() {
  if (phase_ == Phase::Open) posted(qp_->sends().post_marker());
  if (phase_ == Phase::Idle) connect();
}

// The marker goes even when nothing is outstanding: its round trip shows that our acknowledgements
// have reached the peer, which would otherwise see a delivered message fail as we disconnect.
bool Ep::flush(FlushMark& mark) {
  // The peer waits for our Fin.
  if (phase_ == Phase::Disconnecting || (phase_ == Phase::Open && heard_fin_)) return false;
  if (awaits_peers_disconnect()) return false;
  return phase_ != Phase::Open || posted(qp_->sends().flush(mark));
}

// A peer that misses our disconnect would wait for its adapter to give up on us. This is only a
// courtesy, and a stopped peer may have no buffer for it.
bool Ep::close() {
  if (phase_ != Phase::Open) return true;
  if (!is_closing_) phase_started_ = Clock::now();
  is_closing_ = true;
  said_closed_ = said_closed_ || send_signal(Signal::Closed);
  return (said_closed_ && qp_->sends().idle()) || Clock::now() - phase_started_ > 100ms;
}

void Ep::abort(int error) {
  discarding_ = true;
  if (qp_) qp_->set_flowing(false);
  give_up(error);
}

bool Ep::admit_packet() {
  if (discarding_) return false;
  if (!std::exchange(used_, true)) join_session(offered_session_);
  qp_->set_flowing(true);
  if (phase_ == Phase::Accepting) {
    connection_->notice_traffic();
    open();
  } else if (phase_ == Phase::Draining) {
    set_status(Status::Failing);
  }
  return !discarding_;
}

int Ep::on_failed_completion(const ibv_wc& wc) {
  const bool flushed = wc.status == IBV_WC_WR_FLUSH_ERR;
  const int error = error_of(wc.status);
  if (flushed || !SendQueue::is_send(wc)) {
    fail_after_peer();
  } else {
    // The others on this connection did nothing wrong, unless the peer is gone for them too.
    fail(error == -FI_ETIMEDOUT ? error : -FI_ECONNABORTED);
  }
  return flushed ? error_ : error;
}

void Ep::fail(int error) {
  start_draining(error);
  if (connection_) connection_->disconnect();
  timer_.arm({});
}

// The queue pair may have refused a request. drained() waits for the peer's disconnect.
void Ep::fail_after_peer() { used_ ? start_draining(-FI_ECONNABORTED) : fail(-FI_ECONNABORTED); }

void Ep::start_draining(int error) {
  if (phase_ == Phase::Draining) return;
  phase_ = Phase::Draining;
  phase_started_ = Clock::now();
  error_ = error;
  if (used_ && !has_exchanged_fin()) set_status(Status::Failing);
  station_.conn_cache().note(*this, qp_ ? ConnCache::State::Closing : ConnCache::State::None);
  if (qp_) qp_->begin_drain();
  timer_.arm({});
}

bool Ep::awaits_peers_disconnect() const {
  return phase_ == Phase::Draining && connection_ &&
         connection_->state() != Connection::State::Ended &&
         Clock::now() - phase_started_ < kWaitForRefusedPeer;
}

void Ep::give_up(int error) {
  deadline_ = Clock::time_point::min();
  fail(error);
}

// Backs off, since what it waits for takes microseconds or else does not come.
void Ep::check_back_soon() {
  timer_.arm(std::clamp<Clock::duration>((Clock::now() - phase_started_) / 2, 1ms, 100ms));
}

void Ep::on_timer() {
  if ((phase_ == Phase::Open || phase_ == Phase::Disconnecting) &&
      qp_->events().has_seen_qp_fail()) {
    return fail_after_peer();
  }
  switch (phase_) {
    case Phase::Waiting:
      start_connect();
      break;
    case Phase::Connecting:
      check_on_connect();
      break;
    case Phase::Queued:
    case Phase::Idle:
      break;
    case Phase::Accepting:
      // The application may not poll, and yet have messages waiting for this connection.
      station_.params().events.drain();
      if (phase_ != Phase::Accepting) return timer_.arm({});
      if (Clock::now() - phase_started_ > settings().connect_timeout) return fail(-FI_ETIMEDOUT);
      check_back_soon();
      break;
    case Phase::Open:
      check_open_connection();
      break;
    case Phase::Disconnecting:
      continue_disconnect();
      break;
    case Phase::Draining:
      drained() ? finish() : check_back_soon();
      break;
  }
}

void Ep::check_open_connection() {
  if (heard_fin_) return start_disconnect();
  if (!owes_first_packet_) return;
  station_.params().events.drain();
  if (phase_ == Phase::Open) open();
}

bool Ep::drained() {
  // A device that is gone completes nothing, and another library may take the last event.
  constexpr std::chrono::milliseconds kWaitForSends = 3s;
  constexpr auto kWaitForReceives = 500ms;
  if (!qp_) return true;
  IfaceEvents& events = station_.params().events;
  // Asked before polling, so that the poll takes whatever came ahead of the last event.
  const Qp::Drain state = qp_->drain_state();
  const auto waited = Clock::now() - phase_started_;
  events.drain();
  if (awaits_peers_disconnect()) return false;
  const auto patience = state == Qp::Drain::Sending ? kWaitForSends : kWaitForReceives;
  if (state != Qp::Drain::Done && waited < patience) return false;
  qp_->sends().abandon(
      [&](Completion completion) { events.on_completion(route_, completion, error_, 0); });
  return true;
}

void Ep::finish() {
  IfaceEvents& events = station_.params().events;
  Route& route = route_;
  const int error = error_;
  const bool had_exchanged_fin = has_exchanged_fin();
  const bool had_qp = qp_ != nullptr;
  drop_attempt();
  // Some devices keep a destroyed QP's completions, and its number may be given out again.
  if (had_qp) events.drain();

  // An attempt that carried nothing has lost nothing, as long as another can follow.
  const bool may_go_on = request_ || (wanted_ ? Clock::now() < deadline_ : session_ != 0);
  const bool is_intact = had_exchanged_fin || (!used_ && !discarding_ && may_go_on);
  if (!is_intact && !request_) {
    route.ep.reset();
    return events.on_lost(route, error);
  }
  set_status(Status::Connecting);
  const bool was_used = used_;
  used_ = discarding_ = owes_first_packet_ = said_fin_ = heard_fin_ = is_closing_ = said_closed_ =
      false;
  fin_mark_.reset();
  if (was_used) deadline_ = Clock::now() + settings().connect_timeout;
  if (!is_intact) {
    wanted_ = false;
    session_ = 0;
    events.on_lost(route, error);
  }
  if (request_) return accept();
  had_exchanged_fin || !wanted_ ? go_idle() : wait_to_retry();
}

}  // namespace lazyverbs::rc
