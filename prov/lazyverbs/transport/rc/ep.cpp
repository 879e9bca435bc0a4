#include "transport/rc/ep.hpp"

#include "util/settings.hpp"

namespace lazyverbs::rc {

using namespace std::chrono_literals;

void Ep::enter(State state) {
  state_ = state;
  state_since_ = Clock::now();
}

bool Ep::posted(int result) {
  qp_->note_use();
  if (result != 0 && result != -FI_EAGAIN) on_post_refused(result);
  return result == 0;
}

bool Ep::send(Bytes header, IoSlice payload, Completion comp) {
  return state_ == State::Connected && posted(qp_->send(header, payload, comp));
}

bool Ep::send_solicited(Bytes header, IoSlice payload, Completion comp) {
  return state_ == State::Connected && posted(qp_->send(header, payload, comp, IBV_SEND_SOLICITED));
}

bool Ep::send_signal(Signal signal, Completion comp) {
  return posted(qp_->send(bytes_of(signal), {}, comp, IBV_SEND_SIGNALED));
}

bool Ep::get(MutableBytes into, const MemHandle* memh, RemoteMemory from, Completion comp) {
  if (state_ == State::Connected && into.empty() && qp_->sends().is_reading())
    return send_signal(Signal::Nothing, comp);
  return state_ == State::Connected && posted(qp_->get(into, memh, from, comp));
}

bool Ep::put(IoSlice from, const MemHandle* memh, RemoteMemory to, Completion comp) {
  return state_ == State::Connected && posted(qp_->put(from, memh, to, comp));
}

Result<MemHandle> Ep::reg(Bytes range, RegFor purpose, MrDesc desc) {
  return iface().reg(range, purpose, desc);
}

bool Ep::notify_on_progress() {
  qp_->notify_on_progress();
  return qp_->sends().depends_only_on_own_completions();
}

// No marker goes while a read is under way, but that finds out by itself if the peer is gone.
void Ep::check() {
  if (state_ == State::Connected) posted(qp_->sends().post_marker());
  if (state_ == State::Idle) connect();
}

// The marker goes even when nothing is outstanding: its round trip shows that our acknowledgements
// have reached the peer, which would otherwise see a delivered message fail as we disconnect.
bool Ep::flush(FlushMark& mark) {
  // The peer waits for our Fin.
  if (state_ == State::Disconnecting || (state_ == State::Connected && flags_.heard_fin))
    return false;
  if (awaits_peers_disconnect()) return false;
  return state_ != State::Connected || posted(qp_->sends().flush(mark));
}

// A peer that misses our disconnect would wait for its adapter to give up on us. This is only a
// courtesy, and a stopped peer may have no buffer for it.
bool Ep::close() {
  if (state_ != State::Connected) return true;
  if (!flags_.is_closing) state_since_ = Clock::now();
  flags_.is_closing = true;
  flags_.said_closed = flags_.said_closed || send_signal(Signal::Closed);
  return (flags_.said_closed && qp_->sends().idle()) || time_in_state() > 100ms;
}

void Ep::on_completion(const ibv_wc& wc) {
  const bool failed = wc.status != IBV_WC_SUCCESS;
  const int error = failed ? on_failed_completion(wc) : 0;
  if (SendQueue::is_send(wc)) return report_send(wc, error);

  ReceiveQueue::Buffer& buffer = ReceiveQueue::Buffer::of(wc);
  const Bytes packet(buffer.data(), failed ? 0 : wc.byte_len);
  if (!failed && (qp_->admits_packets() || admit_packet()) && !on_signal(packet))
    events().on_packet(route_, packet);
  qp_->receives().recycle(buffer);
}

void Ep::report_send(const ibv_wc& wc, int error) {
  const SendQueue::Outcome outcome = qp_->sends().retire(wc);
  if (outcome.reported) events().on_completion(route_, outcome.comp, error, wc.status);
}

bool Ep::admit_packet() {
  if (flags_.discarding) return false;
  if (!std::exchange(flags_.used, true)) join_session(session_.proposed());
  if (flags_.discarding) return false;
  qp_->admit_packets(true);
  if (state_ == State::Accepting) {
    connection_->notice_traffic();
    open();
  } else if (state_ == State::Draining) {
    set_status(Status::Failing);
  }
  return !flags_.discarding;
}

// Backs off, since what it waits for takes microseconds or else does not come.
void Ep::check_back_soon() {
  timer_.arm(std::clamp<Clock::duration>(time_in_state() / 2, 1ms, 100ms));
}

void Ep::on_timer() {
  if ((state_ == State::Connected || state_ == State::Disconnecting) &&
      qp_->events().has_seen_qp_fail()) {
    return fail_after_peer();
  }
  switch (state_) {
    case State::Waiting:
      return start_connect();
    case State::Connecting:
      if (!connection_->awaits_answer() || time_in_state() < 2 * kLongestTimeInLine)
        return timer_.arm(patience());
      error_ = -FI_ETIMEDOUT;
      return wait({});
    case State::Accepting:
      // The application may not poll, and yet have messages waiting for this connection.
      events().drain();
      if (state_ != State::Accepting) return timer_.arm({});
      return time_in_state() > settings().connect_timeout ? fail(-FI_ETIMEDOUT) : check_back_soon();
    case State::Connected:
      if (flags_.heard_fin) return start_disconnect();
      if (!flags_.owes_first_packet) return;
      events().drain();
      if (state_ == State::Connected) open();
      return;
    case State::Disconnecting:
      return continue_disconnect();
    case State::Draining:
      return drained() ? finish() : check_back_soon();
    default:
      return;
  }
}

}  // namespace lazyverbs::rc
