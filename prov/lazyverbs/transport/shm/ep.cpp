#include "transport/shm/ep.hpp"

namespace lazyverbs::shm {
namespace {

constexpr Clock::duration kFirstCheck = std::chrono::milliseconds(1);
constexpr Clock::duration kSlowestCheck = std::chrono::milliseconds(8);
// A peer that ignores its wake-ups is stopped, and there may be thousands.
constexpr Clock::duration kCheckOnStopped = std::chrono::seconds(2);

}  // namespace

Ep::Ep(Iface& iface, Route& route)
    : WireupEp(Iface::kId, iface, route),
      bit_(iface.poller().next_bit()),
      check_delay_(kFirstCheck) {}

Result<MemHandle> Ep::reg(Bytes /*range*/, RegFor purpose, MrDesc /*desc*/) {
  const bool uses_cma = purpose == RegFor::Receiving ? fifos_->can_cma() : fifos_->peer_can_cma();
  if (!uses_cma) return Failure{-FI_EPERM};
  return MemHandle();
}

void Ep::on_waiting(bool is_absent) noexcept {
  has_waited_ = true;
  check_again(is_absent);
}

inline void Ep::check_again(bool is_absent) noexcept {
  if (state_ != State::Connected) return;
  if (is_absent) socket_.send({.kind = ConnMsg::Kind::Wakeup});
  const bool has_revived =
      check_delay_ > kSlowestCheck && fifos_->peer_activity() != activity_seen_;
  if (has_revived) check_delay_ = kSlowestCheck;
  if (std::exchange(is_checking_, true) && !has_revived) return;
  activity_seen_ = fifos_->peer_activity();
  timer_.arm(check_delay_);
}

// An adapter works while its application computes. Here the peer's async thread stands in.
void Ep::check_on_peer() {
  // The peer's ring has room, so it would never wake us for the copies that it sends.
  if (fifos_->is_copying()) events().drain();
  is_checking_ = false;
  const bool is_stuck = fifos_->is_waiting() && fifos_->peer_activity() == activity_seen_;
  check_delay_ = std::min(2 * check_delay_, is_stuck ? kCheckOnStopped : kSlowestCheck);
  // While there is traffic the timer goes on, so that data calls need not take its lock.
  if (std::exchange(has_waited_, false) || fifos_->is_waiting()) check_again(is_stuck);
}

void Ep::on_wakeup() {
  // Set first, so that the peer wake-ups again for whatever this turn misses.
  fifos_->own_ctl().unattended = 1;
  if (!fifos_->reader().has_record()) fifos_->own_ctl().unattended = 0;
  iface().poller().attend_to(*fifos_);
  events().drain();
}

void Ep::on_readable() {
  // Bounded, so that a peer cannot keep the async thread to itself.
  constexpr int kMessagesPerTurn = 16;
  for (int i = 0; i < kMessagesPerTurn && socket_; ++i) {
    auto received = socket_.receive();
    if (received) {
      on_message(*received);
    } else if (received.error() == -FI_EAGAIN) {
      break;
    } else if (state_ != State::Connected) {
      on_setup_failed(received.error());
    } else {
      on_broken(received.error(), false);
    }
  }
}

void Ep::on_message(ReceivedMsg& received) {
  const ConnMsg::Kind kind = received.msg.kind;
  if (state_ == State::Connecting) {
    on_reply(received);
  } else if (state_ == State::Accepting && kind == ConnMsg::Kind::Confirm && segment_) {
    on_confirm(received);
  } else if (state_ == State::Confirming && kind == ConnMsg::Kind::Ready && !attached()) {
    open();
  } else if ((state_ == State::Confirming || state_ == State::Accepting) &&
             kind == ConnMsg::Kind::Refused) {
    on_setup_failed(-FI_ECONNREFUSED);
  } else if (state_ == State::Connected && kind == ConnMsg::Kind::Wakeup) {
    on_wakeup();
  } else {
    on_broken(-FI_EIO, true);
  }
}

void Ep::on_broken(int error, bool discard) noexcept {
  if (fifos_ && discard) fifos_->stop_reading();
  if (state_ == State::Draining) return;
  detach();
  state_ = State::Draining;
  error_ = error;
  set_status(Status::Failing);
  if (fifos_) fifos_->close();
  handler_.reset();
  socket_ = {};
  timer_.arm({});
}

void Ep::on_timer() {
  switch (state_) {
    case State::Waiting:
      return start_connect(Socket::connect(route_.address));
    case State::Connected:
      return check_on_peer();
    case State::Draining:
    case State::Unreachable:
      return finish();
    default:
      // The set-up has no deadline: the socket tells of a peer's end, and a busy one will answer.
      return;
  }
}

void Ep::finish() {
  IfaceEvents& user = events();
  Route& route = route_;
  int error = error_;
  if (fifos_) {
    // What the peer wrote before its end is still to be had.
    iface().poller().attend_to(*fifos_);
    user.drain();
    if (fifos_->peer_has_refused()) error = -FI_ECONNABORTED;
    fifos_->fail_pending(user, error);
  }
  const bool may_go_further =
      state_ == State::Unreachable && error != -FI_ETIMEDOUT && error != -FI_EKEYREJECTED;
  route.ep.reset();
  may_go_further ? user.on_unreachable(route, Iface::kId, error) : user.on_lost(route, error);
}

}  // namespace lazyverbs::shm
