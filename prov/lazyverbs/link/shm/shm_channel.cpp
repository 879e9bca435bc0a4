// A ShmChannel's traffic, and its end. shm_channel_setup.cpp has its beginning.
#include "link/shm/shm_channel.hpp"

#include "base/settings.hpp"

namespace lazyverbs::shm {
namespace {

constexpr Clock::duration kFirstCheck = std::chrono::milliseconds(1);
constexpr Clock::duration kSlowestCheck = std::chrono::milliseconds(8);
// A peer that ignores its nudges is stopped, and there may be thousands.
constexpr Clock::duration kCheckOnStopped = std::chrono::seconds(2);

}  // namespace

ShmChannel::ShmChannel(Station& station, Route& route)
    : Channel(Kind::SharedMemory, Status::Connecting),
      station_(station),
      route_(route),
      timer_(station.environment.executor, [this] { on_timer(); }),
      bit_(station.board.next_bit()),
      deadline_(Clock::now() + settings().connect_timeout),
      check_delay_(kFirstCheck) {}

bool ShmChannel::send(Bytes header, IoSlice payload, Receipt receipt) {
  return conduit_ && conduit_->send(header, payload, receipt);
}

Result<Pin> ShmChannel::pin(Bytes /*range*/, PinFor purpose, MrDesc /*desc*/) {
  const bool pulls =
      purpose == PinFor::Receiving ? conduit_->can_pull() : conduit_->peer_can_pull();
  if (!pulls) return Failure{-FI_EPERM};
  return Pin();
}

bool ShmChannel::read(MutableBytes into, const Pin* pin, RemoteMemory from, Receipt receipt) {
  return conduit_ && conduit_->read(into, pin != nullptr, from, receipt);
}

bool ShmChannel::write(IoSlice from, const Pin* pin, RemoteMemory to, Receipt receipt) {
  return conduit_ && conduit_->write(from, pin != nullptr, to, receipt);
}

int ShmChannel::borrow(uint64_t address, MutableBytes into) {
  const int error = conduit_->pull_from_peer(address, into);
  return error == 0 || error == -FI_EPERM ? error : error_;
}

bool ShmChannel::flush(FlushMark& /*mark*/) {
  return phase_ != Phase::Open || conduit_->is_flushed();
}

void ShmChannel::on_waiting(bool is_absent) noexcept {
  if (phase_ != Phase::Open) return;
  if (is_absent) socket_.send({.kind = Greeting::Kind::Nudge});
  const bool has_revived =
      check_delay_ > kSlowestCheck && conduit_->peer_activity() != activity_seen_;
  if (has_revived) check_delay_ = kSlowestCheck;
  if (std::exchange(is_checking_, true) && !has_revived) return;
  activity_seen_ = conduit_->peer_activity();
  timer_.arm(check_delay_);
}

// An adapter works while its application computes. Here the peer's service thread stands in.
void ShmChannel::check_on_peer() {
  // The lender's ring has room, so it would never nudge us for its answers.
  if (conduit_->is_borrowing()) station_.environment.events.catch_up();
  is_checking_ = false;
  const bool is_stuck = conduit_->is_waiting() && conduit_->peer_activity() == activity_seen_;
  check_delay_ = std::min(2 * check_delay_, is_stuck ? kCheckOnStopped : kSlowestCheck);
  if (conduit_->is_waiting()) on_waiting(is_stuck);
}

void ShmChannel::serve_nudge() {
  // Set first, so that the peer nudges again for whatever this turn misses.
  conduit_->own_post().unattended = 1;
  if (!conduit_->reader().has_record()) conduit_->own_post().unattended = 0;
  station_.board.attend_to(*conduit_);
  station_.environment.events.catch_up();
}

void ShmChannel::on_readable() {
  // Bounded, so that a peer cannot keep the service thread to itself.
  constexpr int kLettersPerTurn = 16;
  for (int i = 0; i < kLettersPerTurn && socket_; ++i) {
    auto letter = socket_.receive();
    if (letter) {
      on_letter(*letter);
    } else if (letter.error() == -FI_EAGAIN) {
      break;
    } else if (phase_ != Phase::Open) {
      on_setup_failed(letter.error());
    } else {
      on_broken(letter.error(), false);
    }
  }
}

void ShmChannel::on_letter(Letter& letter) {
  const Greeting::Kind kind = letter.greeting.kind;
  if (phase_ == Phase::Dialing) {
    on_reply(letter);
  } else if (phase_ == Phase::Accepting && kind == Greeting::Kind::Confirm && segment_) {
    on_confirm(letter);
  } else if (phase_ == Phase::Confirming && kind == Greeting::Kind::Ready && !attached()) {
    open();
  } else if ((phase_ == Phase::Confirming || phase_ == Phase::Accepting) &&
             kind == Greeting::Kind::Refused) {
    on_setup_failed(-FI_ECONNREFUSED);
  } else if (phase_ == Phase::Open && kind == Greeting::Kind::Nudge) {
    serve_nudge();
  } else {
    on_broken(-FI_EIO, true);
  }
}

void ShmChannel::on_broken(int error, bool discard) noexcept {
  if (conduit_ && discard) conduit_->stop_reading();
  if (phase_ == Phase::Ending) return;
  detach();
  phase_ = Phase::Ending;
  error_ = error;
  set_status(Status::Failing);
  if (conduit_) conduit_->close();
  watch_.reset();
  socket_ = {};
  timer_.arm({});
}

void ShmChannel::on_timer() {
  switch (phase_) {
    case Phase::Waiting:
      return dial(Socket::connect(route_.address));
    case Phase::Dialing:
    case Phase::Confirming:
    case Phase::Accepting:
      // A greeting has no deadline: the socket tells of a peer's end, and a busy one will answer.
      return;
    case Phase::Open:
      return check_on_peer();
    case Phase::Ending:
    case Phase::Unreachable:
      return finish();
  }
}

void ShmChannel::finish() {
  LinkEvents& events = station_.environment.events;
  Route& route = route_;
  int error = error_;
  if (conduit_) {
    // What the peer wrote before its end is still to be had.
    station_.board.attend_to(*conduit_);
    events.catch_up();
    if (conduit_->peer_has_refused()) error = -FI_ECONNABORTED;
    conduit_->fail_pending(events, error);
  }
  const bool may_go_further =
      phase_ == Phase::Unreachable && error != -FI_ETIMEDOUT && error != -FI_EKEYREJECTED;
  route.channel.reset();
  may_go_further ? events.on_not_local(route, error) : events.on_lost(route, error);
}

}  // namespace lazyverbs::shm
