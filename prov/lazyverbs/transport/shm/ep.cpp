// An Ep's traffic, and its end. shm_ep_setup.cpp has its beginning.
#include "transport/shm/ep.hpp"

#include "util/settings.hpp"

namespace lazyverbs::shm {
namespace {

constexpr Clock::duration kFirstCheck = std::chrono::milliseconds(1);
constexpr Clock::duration kSlowestCheck = std::chrono::milliseconds(8);
// A peer that ignores its wake-ups is stopped, and there may be thousands.
constexpr Clock::duration kCheckOnStopped = std::chrono::seconds(2);

}  // namespace

Ep::Ep(Station& station, Route& route)
    : lazyverbs::Ep(Kind::SharedMemory, Status::Connecting),
      station_(station),
      route_(route),
      timer_(station.params.executor, [this] { on_timer(); }),
      bit_(station.poller.next_bit()),
      deadline_(Clock::now() + settings().connect_timeout),
      check_delay_(kFirstCheck) {}

bool Ep::send(Bytes header, IoSlice payload, Completion completion) {
  return fifos_ && fifos_->send(header, payload, completion);
}

Result<MemHandle> Ep::reg(Bytes /*range*/, RegFor purpose, MrDesc /*desc*/) {
  const bool uses_cma = purpose == RegFor::Receiving ? fifos_->can_cma() : fifos_->peer_can_cma();
  if (!uses_cma) return Failure{-FI_EPERM};
  return MemHandle();
}

bool Ep::get(MutableBytes into, const MemHandle* memh, RemoteMemory from, Completion completion) {
  return fifos_ && fifos_->get(into, memh != nullptr, from, completion);
}

bool Ep::put(IoSlice from, const MemHandle* memh, RemoteMemory to, Completion completion) {
  return fifos_ && fifos_->put(from, memh != nullptr, to, completion);
}

int Ep::read_cma(uint64_t address, MutableBytes into) {
  const int error = fifos_->read_cma(address, into);
  return error == 0 || error == -FI_EPERM ? error : error_;
}

bool Ep::flush(FlushMark& /*mark*/) { return phase_ != Phase::Open || fifos_->is_flushed(); }

void Ep::on_waiting(bool is_absent) noexcept {
  if (phase_ != Phase::Open) return;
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
  // The lender's ring has room, so it would never wake-up us for its answers.
  if (fifos_->is_copying()) station_.params.events.drain();
  is_checking_ = false;
  const bool is_stuck = fifos_->is_waiting() && fifos_->peer_activity() == activity_seen_;
  check_delay_ = std::min(2 * check_delay_, is_stuck ? kCheckOnStopped : kSlowestCheck);
  if (fifos_->is_waiting()) on_waiting(is_stuck);
}

void Ep::on_wakeup() {
  // Set first, so that the peer wake-ups again for whatever this turn misses.
  fifos_->own_ctl().unattended = 1;
  if (!fifos_->reader().has_record()) fifos_->own_ctl().unattended = 0;
  station_.poller.attend_to(*fifos_);
  station_.params.events.drain();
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
    } else if (phase_ != Phase::Open) {
      on_setup_failed(received.error());
    } else {
      on_broken(received.error(), false);
    }
  }
}

void Ep::on_message(ReceivedMsg& received) {
  const ConnMsg::Kind kind = received.msg.kind;
  if (phase_ == Phase::Connecting) {
    on_reply(received);
  } else if (phase_ == Phase::Accepting && kind == ConnMsg::Kind::Confirm && segment_) {
    on_confirm(received);
  } else if (phase_ == Phase::Confirming && kind == ConnMsg::Kind::Ready && !attached()) {
    open();
  } else if ((phase_ == Phase::Confirming || phase_ == Phase::Accepting) &&
             kind == ConnMsg::Kind::Refused) {
    on_setup_failed(-FI_ECONNREFUSED);
  } else if (phase_ == Phase::Open && kind == ConnMsg::Kind::Wakeup) {
    on_wakeup();
  } else {
    on_broken(-FI_EIO, true);
  }
}

void Ep::on_broken(int error, bool discard) noexcept {
  if (fifos_ && discard) fifos_->stop_reading();
  if (phase_ == Phase::Ending) return;
  detach();
  phase_ = Phase::Ending;
  error_ = error;
  set_status(Status::Failing);
  if (fifos_) fifos_->close();
  handler_.reset();
  socket_ = {};
  timer_.arm({});
}

void Ep::on_timer() {
  switch (phase_) {
    case Phase::Waiting:
      return start_connect(Socket::connect(route_.address));
    case Phase::Connecting:
    case Phase::Confirming:
    case Phase::Accepting:
      // A connection message has no deadline: the socket tells of a peer's end, and a busy one will
      // answer.
      return;
    case Phase::Open:
      return check_on_peer();
    case Phase::Ending:
    case Phase::Unreachable:
      return finish();
  }
}

void Ep::finish() {
  IfaceEvents& events = station_.params.events;
  Route& route = route_;
  int error = error_;
  if (fifos_) {
    // What the peer wrote before its end is still to be had.
    station_.poller.attend_to(*fifos_);
    events.drain();
    if (fifos_->peer_has_refused()) error = -FI_ECONNABORTED;
    fifos_->fail_pending(events, error);
  }
  const bool may_go_further =
      phase_ == Phase::Unreachable && error != -FI_ETIMEDOUT && error != -FI_EKEYREJECTED;
  route.ep.reset();
  may_go_further ? events.on_unreachable(route, error) : events.on_lost(route, error);
}

}  // namespace lazyverbs::shm
