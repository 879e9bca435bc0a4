// An RcChannel's traffic, and its end. rc_channel_setup.cpp has its beginning.
#include "link/rc/rc_channel.hpp"

#include <algorithm>

#include "base/settings.hpp"

namespace lazyverbs::rc {

using namespace std::chrono_literals;

RcChannel::RcChannel(Station& station, Route& route)
    : Channel(Kind::Verbs, Status::Connecting),
      station_(station),
      route_(route),
      timer_(station.environment().executor, [this] { on_timer(); }),
      deadline_(Clock::now() + settings().connect_timeout) {}

bool RcChannel::posted(int result) {
  wire_->note_use();
  if (result != 0 && result != -FI_EAGAIN) fail(result);
  return result == 0;
}

bool RcChannel::send(Bytes header, IoSlice payload, Receipt receipt) {
  return phase_ == Phase::Open && posted(wire_->send(header, payload, receipt));
}

bool RcChannel::send_signal(Signal signal, Receipt receipt) {
  return posted(wire_->send(bytes_of(signal), {}, receipt, IBV_SEND_SIGNALED));
}

bool RcChannel::read(MutableBytes into, const Pin* pin, RemoteMemory from, Receipt receipt) {
  if (phase_ == Phase::Open && into.empty() && wire_->sends().is_reading())
    return send_signal(Signal::Nothing, receipt);
  return phase_ == Phase::Open && posted(wire_->read(into, pin, from, receipt));
}

bool RcChannel::write(IoSlice from, const Pin* pin, RemoteMemory to, Receipt receipt) {
  return phase_ == Phase::Open && posted(wire_->write(from, pin, to, receipt));
}

Result<Pin> RcChannel::pin(Bytes range, PinFor purpose, MrDesc desc) {
  return station_.environment().pins.pin(station_.queues()->pd(), range, purpose, desc);
}

bool RcChannel::request_news() {
  wire_->request_news();
  return wire_->sends().depends_only_on_own_completions();
}

// No marker goes while a read is under way, but that finds out by itself if the peer is gone.
void RcChannel::probe() {
  if (phase_ == Phase::Open) posted(wire_->sends().post_marker());
  if (phase_ == Phase::Parked) want();
}

// The marker goes even when nothing is outstanding: its round trip shows that our acknowledgements
// have reached the peer, which would otherwise see a delivered message fail as we disconnect.
bool RcChannel::flush(FlushMark& mark) {
  // The peer waits for our Bye.
  if (phase_ == Phase::Parting || (phase_ == Phase::Open && heard_bye_)) return false;
  if (awaits_peers_disconnect()) return false;
  return phase_ != Phase::Open || posted(wire_->sends().flush(mark));
}

// A peer that misses our disconnect would wait for its adapter to give up on us. This is only a
// courtesy, and a stopped peer may have no buffer for it.
bool RcChannel::announce_close() {
  if (phase_ != Phase::Open) return true;
  if (!is_closing_) phase_started_ = Clock::now();
  is_closing_ = true;
  said_closed_ = said_closed_ || send_signal(Signal::Closed);
  return (said_closed_ && wire_->sends().idle()) || Clock::now() - phase_started_ > 100ms;
}

void RcChannel::abort(int error) {
  discarding_ = true;
  if (wire_) wire_->set_flowing(false);
  give_up(error);
}

bool RcChannel::admit_packet() {
  if (discarding_) return false;
  if (!std::exchange(used_, true)) join_session(offered_session_);
  wire_->set_flowing(true);
  if (phase_ == Phase::Accepting) {
    connection_->notice_traffic();
    open();
  } else if (phase_ == Phase::Draining) {
    set_status(Status::Failing);
  }
  return !discarding_;
}

int RcChannel::on_failed_completion(const ibv_wc& completion) {
  const bool flushed = completion.status == IBV_WC_WR_FLUSH_ERR;
  const int error = error_of(completion.status);
  if (flushed || !SendQueue::is_send(completion)) {
    fail_after_peer();
  } else {
    // The others on this connection did nothing wrong, unless the peer is gone for them too.
    fail(error == -FI_ETIMEDOUT ? error : -FI_ECONNABORTED);
  }
  return flushed ? error_ : error;
}

void RcChannel::fail(int error) {
  start_draining(error);
  if (connection_) connection_->disconnect();
  timer_.arm({});
}

// The queue pair may have refused a request. drained() waits for the peer's disconnect.
void RcChannel::fail_after_peer() {
  used_ ? start_draining(-FI_ECONNABORTED) : fail(-FI_ECONNABORTED);
}

void RcChannel::start_draining(int error) {
  if (phase_ == Phase::Draining) return;
  phase_ = Phase::Draining;
  phase_started_ = Clock::now();
  error_ = error;
  if (used_ && !has_parted()) set_status(Status::Failing);
  station_.admission().note(*this,
                            wire_ ? Admission::Standing::Leaving : Admission::Standing::None);
  if (wire_) wire_->begin_drain();
  timer_.arm({});
}

bool RcChannel::awaits_peers_disconnect() const {
  return phase_ == Phase::Draining && connection_ &&
         connection_->state() != Connection::State::Ended &&
         Clock::now() - phase_started_ < kWaitForRefusedPeer;
}

void RcChannel::give_up(int error) {
  deadline_ = Clock::time_point::min();
  fail(error);
}

// Backs off, since what it waits for takes microseconds or else does not come.
void RcChannel::check_back_soon() {
  timer_.arm(std::clamp<Clock::duration>((Clock::now() - phase_started_) / 2, 1ms, 100ms));
}

void RcChannel::on_timer() {
  if ((phase_ == Phase::Open || phase_ == Phase::Parting) && wire_->events().has_seen_qp_fail()) {
    return fail_after_peer();
  }
  switch (phase_) {
    case Phase::Waiting:
      dial();
      break;
    case Phase::Dialing:
      check_on_dial();
      break;
    case Phase::Queued:
    case Phase::Parked:
      break;
    case Phase::Accepting:
      // The application may not poll, and yet have messages waiting for this connection.
      station_.environment().events.catch_up();
      if (phase_ != Phase::Accepting) return timer_.arm({});
      if (Clock::now() - phase_started_ > settings().connect_timeout) return fail(-FI_ETIMEDOUT);
      check_back_soon();
      break;
    case Phase::Open:
      check_open_connection();
      break;
    case Phase::Parting:
      continue_parting();
      break;
    case Phase::Draining:
      drained() ? finish() : check_back_soon();
      break;
  }
}

void RcChannel::check_open_connection() {
  if (heard_bye_) return start_parting();
  if (!hello_owed_) return;
  station_.environment().events.catch_up();
  if (phase_ == Phase::Open) open();
}

bool RcChannel::drained() {
  // A device that is gone completes nothing, and another library may take the last event.
  constexpr std::chrono::milliseconds kWaitForSends = 3s;
  constexpr auto kWaitForReceives = 500ms;
  if (!wire_) return true;
  LinkEvents& events = station_.environment().events;
  // Asked before polling, so that the poll takes whatever came ahead of the last event.
  const Wire::Drain state = wire_->drain_state();
  const auto waited = Clock::now() - phase_started_;
  events.catch_up();
  if (awaits_peers_disconnect()) return false;
  const auto patience = state == Wire::Drain::Sending ? kWaitForSends : kWaitForReceives;
  if (state != Wire::Drain::Done && waited < patience) return false;
  wire_->sends().abandon([&](Receipt receipt) { events.on_receipt(route_, receipt, error_, 0); });
  return true;
}

void RcChannel::finish() {
  LinkEvents& events = station_.environment().events;
  Route& route = route_;
  const int error = error_;
  const bool had_parted = has_parted();
  const bool had_wire = wire_ != nullptr;
  drop_attempt();
  // Some devices keep a destroyed QP's completions, and its number may be given out again.
  if (had_wire) events.catch_up();

  // An attempt that carried nothing has lost nothing, as long as another can follow.
  const bool may_go_on = request_ || (wanted_ ? Clock::now() < deadline_ : session_ != 0);
  const bool is_intact = had_parted || (!used_ && !discarding_ && may_go_on);
  if (!is_intact && !request_) {
    route.channel.reset();
    return events.on_lost(route, error);
  }
  set_status(Status::Connecting);
  const bool was_used = used_;
  used_ = discarding_ = hello_owed_ = said_bye_ = heard_bye_ = is_closing_ = said_closed_ = false;
  parting_mark_.reset();
  if (was_used) deadline_ = Clock::now() + settings().connect_timeout;
  if (!is_intact) {
    wanted_ = false;
    session_ = 0;
    events.on_lost(route, error);
  }
  if (request_) return accept();
  had_parted || !wanted_ ? park() : wait_to_retry();
}

}  // namespace lazyverbs::rc
