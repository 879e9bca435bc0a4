// How an RcChannel comes by its connection.
#include <algorithm>

#include "base/log.hpp"
#include "base/random.hpp"
#include "base/settings.hpp"
#include "link/rc/rc_channel.hpp"

namespace lazyverbs::rc {
namespace {

using namespace std::chrono_literals;

constexpr auto kFirstRetry = 50ms;
constexpr auto kSlowestRetry = 2s;
// The winner's request is already on its way; this only covers its failing.
constexpr auto kWaitForWinner = 2s;

}  // namespace

int RcChannel::create_wire() {
  if (const int error = station_.open_queues()) return error;
  auto wire = Wire::create(*station_.queues(), *this, route_, timer_, posted_);
  if (!wire) return wire.error();
  wire_ = wire.take();
  wire_->note_use();
  return 0;
}

void RcChannel::attach_wire_to(AllocRef connection) {
  connection_ = std::move(connection);
  connection_->set_traffic_class(station_.environment().traffic_class);
  linked_qp_ = connection_->link(wire_->qp());
}

void RcChannel::drop_attempt() {
  linked_qp_ = {};
  connection_ = {};
  if (wire_) posted_ = wire_->sends().posted();
  wire_.reset();
  station_.admission().note(*this, Admission::Standing::None);
}

void RcChannel::wait(Clock::duration pause) {
  drop_attempt();
  phase_ = Phase::Waiting;
  timer_.arm(std::min(pause, deadline_ - Clock::now()));
}

void RcChannel::wait_to_retry() {
  wait(backoff(kFirstRetry, retries_, kSlowestRetry));
  if (retries_ < UINT8_MAX) ++retries_;
}

// The kernel repeats a request every four seconds, so peers that overflowed a backlog together
// would do so again. Asking afresh, each at a time of its own, spreads them out.
Clock::duration RcChannel::patience() const {
  return backoff(6s, error_ == -FI_ETIMEDOUT ? 1 : 0, 12s);
}

void RcChannel::check_on_dial() {
  if (!connection_->awaits_answer() || Clock::now() - phase_started_ < 2 * kLongestTimeInLine)
    return timer_.arm(patience());
  error_ = -FI_ETIMEDOUT;
  wait({});
}

// Nothing was sent, so there is nothing to drain.
void RcChannel::stop_dialing(int error) {
  drop_attempt();
  give_up(error);
}

bool RcChannel::ask_for_seat(Admission::Standing want) {
  timer_.cancel();
  if (phase_ == Phase::Queued) excuse_time_in_line();
  phase_ = Phase::Queued;
  phase_started_ = Clock::now();
  return station_.admission().ask(*this, want);
}

// With the queues made, all that can have been refused is the queue pair, or its buffers.
bool RcChannel::waits_for_queue_pair(int error) {
  if (error == 0 || wire_ || station_.queues() == nullptr ||
      !station_.admission().wait_for_others(*this)) {
    return false;
  }
  phase_ = Phase::Queued;
  return true;
}

// The peer is not to blame for our own queue.
void RcChannel::excuse_time_in_line() {
  const Clock::time_point now = Clock::now();
  deadline_ += now - std::exchange(phase_started_, now);
}

void RcChannel::on_seated() noexcept {
  excuse_time_in_line();
  request_ ? accept() : dial();
}

void RcChannel::dial() noexcept {
  wanted_ = true;
  if (Clock::now() >= deadline_) return stop_dialing(error_ != 0 ? error_ : -FI_ETIMEDOUT);
  if (!ask_for_seat(Admission::Standing::WantsToDial)) return;
  phase_ = Phase::Dialing;
  timer_.arm(patience());
  const int error = without_exceptions([this] { return start_attempt(); });
  if (error != 0 && !waits_for_queue_pair(error)) stop_dialing(error);
}

int RcChannel::start_attempt() {
  if (const int error = create_wire()) return error;
  auto connection = station_.manager().create(station_.environment().executor, *this);
  if (!connection) return connection.error();
  attach_wire_to(connection.take());
  return connection_->connect(
      station_.name().with_port(0), route_.address,
      bytes_of(station_.sign(station_.next_request(session_), route_.address)),
      deadline_ - Clock::now());
}

void RcChannel::consider(QueueRef request, const Handshake& handshake) noexcept {
  if (phase_ == Phase::Dialing && route_.address < station_.name()) {
    return station_.refuse(request, Refusal::Crossed);
  }
  if (handshake.incarnation == peer_incarnation_ && handshake.attempt <= last_stale_attempt_) {
    return station_.refuse(request, Refusal::Stale);
  }
  if (request_) station_.refuse(request_, Refusal::Stale);
  request_ = std::move(request);
  peer_incarnation_ = handshake.incarnation;
  last_stale_attempt_ = handshake.attempt;
  // The peer has restarted, or has given up the connection that we still hold.
  if (phase_ != Phase::Dialing && (wire_ || phase_ == Phase::Draining)) return fail(-FI_ECONNRESET);
  if (phase_ == Phase::Dialing) drop_attempt();
  if (phase_ == Phase::Parked) deadline_ = Clock::now() + settings().connect_timeout;
  accept();
}

void RcChannel::accept() noexcept {
  if (!ask_for_seat(Admission::Standing::WantsToAccept)) return;
  phase_ = Phase::Accepting;
  const uint64_t kept = parse_handshake(request_->request_data()).value_or(Handshake()).session;
  offered_session_ = kept != 0 && kept == session_ ? session_ : random_word() | 1;
  const int error = without_exceptions([&] {
    if (const int failure = create_wire()) return failure;
    attach_wire_to(request_->adopt(station_.environment().executor, *this));
    return connection_->accept(
        bytes_of(station_.sign(station_.reply(offered_session_), route_.address)),
        settings().connect_timeout);
  });
  if (waits_for_queue_pair(error)) return;
  const QueueRef answered = std::move(request_);
  if (error == 0) return;
  station_.refuse(answered, Refusal::NoResources);
  drop_attempt();
  fail(error);
}

void RcChannel::on_established(Bytes data) {
  if (phase_ == Phase::Accepting) return timer_.arm({});
  if (phase_ != Phase::Dialing) return;
  const std::optional<Handshake> reply = parse_handshake(data);
  if (!reply || reply->version != kWireVersion) {
    LV_WARN(EP_CTRL, "%s is not a lazyverbs RDM endpoint of this release; check the address",
            route_.address.text().c_str());
    return stop_dialing(-FI_ECONNREFUSED);
  }
  if (!station_.environment().key.admits(*reply, route_.address, station_.name())) {
    return stop_dialing(-FI_EKEYREJECTED);
  }
  peer_incarnation_ = reply->incarnation;
  last_stale_attempt_ = reply->attempt;
  phase_started_ = Clock::now();
  timer_.cancel();
  hello_owed_ = used_ = true;
  wire_->set_flowing(true);
  join_session(reply->session);
  open();
}

void RcChannel::open() {
  phase_ = Phase::Open;
  if (hello_owed_) {
    hello_owed_ = !posted(wire_->send_hello());
    if (phase_ != Phase::Open) return;
    if (hello_owed_) return check_back_soon();
  }
  retries_ = 0;
  station_.admission().note(*this, Admission::Standing::Settled);
  set_status(Status::Ready);
  station_.environment().events.on_ready(route_);
}

void RcChannel::on_ended(int error, Bytes data) {
  if (phase_ == Phase::Dialing) return on_dial_failed(error, data);
  // A peer that parts says Bye first. It looks like a reset if its confirmation was lost.
  const bool may_be_parting = error == 0 || error == -FI_ECONNRESET;
  if (may_be_parting && phase_ != Phase::Draining) station_.environment().events.catch_up();
  if (!may_be_parting || !heard_bye_) fail(error != 0 ? error : -FI_ECONNRESET);
}

void RcChannel::on_dial_failed(int error, Bytes data) {
  error_ = error;
  const std::optional<Handshake> reply = parse_handshake(data);
  if (reply && reply->version != kWireVersion) {
    log_version_mismatch(route_.address, reply->version);
    return stop_dialing(-FI_ENOPROTOOPT);
  }
  const Refusal refusal = reply ? reply->refusal : Refusal::None;
  // The peer is alive, and will get round to us.
  if (refusal == Refusal::Crossed || refusal == Refusal::Busy)
    deadline_ = Clock::now() + settings().connect_timeout;
  if (refusal == Refusal::Crossed) return wait(kWaitForWinner);
  if (refusal == Refusal::Busy) return wait_to_retry();
  if (refusal == Refusal::WrongAdapter) {
    log_wrong_adapter(route_.address);
    return stop_dialing(-FI_ENETUNREACH);
  }
  if (refusal == Refusal::WrongKey) {
    AuthKey::log_mismatch(route_.address);
    return stop_dialing(-FI_EKEYREJECTED);
  }
  if (refusal == Refusal::NoResources) error_ = -FI_EREMOTEIO;
  const bool worth_repeating = refusal == Refusal::Stale || refusal == Refusal::NoResources ||
                               error == -FI_ECONNABORTED || error == -FI_ETIMEDOUT;
  worth_repeating ? wait_to_retry() : stop_dialing(error);
}

}  // namespace lazyverbs::rc
