// How an RcChannel comes by its connection.
#include <algorithm>

#include "base/log.hpp"
#include "base/settings.hpp"
#include "link/rc/rc_channel.hpp"

namespace lazyverbs::rc {
namespace {

using namespace std::chrono_literals;

constexpr auto kPauseAfterRefusal = 200ms;
// The winner's request is already on its way; this only covers its failing.
constexpr auto kWaitForWinner = 2s;

}  // namespace

int RcChannel::create_wire() {
  if (const int error = station_.open_queues()) return error;
  auto wire = Wire::create(*station_.queues(), *this, route_, timer_);
  if (!wire) return wire.error();
  wire_ = wire.take();
  return 0;
}

void RcChannel::drop_attempt() {
  linked_qp_ = {};
  connection_ = {};
  wire_.reset();
}

void RcChannel::wait(Clock::duration pause) {
  drop_attempt();
  phase_ = Phase::Waiting;
  timer_.arm(std::min(pause, deadline_ - Clock::now()));
}

// Nothing was sent, so there is nothing to drain.
void RcChannel::stop_dialing(int error) {
  drop_attempt();
  give_up(error);
}

void RcChannel::dial() noexcept {
  wanted_ = true;
  if (Clock::now() >= deadline_) return give_up(error_ != 0 ? error_ : -FI_ETIMEDOUT);
  phase_ = Phase::Dialing;
  if (const int error = without_exceptions([this] { return start_attempt(); })) stop_dialing(error);
}

int RcChannel::start_attempt() {
  if (const int error = create_wire()) return error;
  auto connection = station_.manager().create(station_.environment().executor, *this);
  if (!connection) return connection.error();
  connection_ = connection.take();
  linked_qp_ = connection_->link(wire_->qp());
  return connection_->connect(station_.name().with_port(0), route_.address,
                              bytes_of(station_.next_request()), deadline_ - Clock::now());
}

void RcChannel::consider(QueueRef request, const Handshake& handshake) noexcept {
  if (phase_ == Phase::Dialing && route_.address < station_.name()) {
    return station_.refuse(request, Refusal::Crossed);
  }
  if (phase_ == Phase::Dialing || phase_ == Phase::Waiting) {
    drop_attempt();
    return accept(std::move(request), handshake);
  }
  if (handshake.incarnation == peer_incarnation_ && handshake.attempt <= last_stale_attempt_) {
    return station_.refuse(request, Refusal::Stale);
  }
  // The peer has restarted, or has given up the connection that we still hold.
  fail(-FI_ECONNRESET);
  if (successor_) station_.refuse(successor_, Refusal::Stale);
  successor_ = std::move(request);
  successor_handshake_ = handshake;
}

void RcChannel::accept(QueueRef request, const Handshake& handshake) noexcept {
  timer_.cancel();
  phase_ = Phase::Accepting;
  phase_started_ = Clock::now();
  peer_incarnation_ = handshake.incarnation;
  last_stale_attempt_ = handshake.attempt;
  const int error = without_exceptions([&] {
    if (const int failure = create_wire()) return failure;
    connection_ = request->adopt(station_.environment().executor, *this);
    linked_qp_ = connection_->link(wire_->qp());
    return connection_->accept(bytes_of(station_.reply()), settings().connect_timeout);
  });
  if (error == 0) return;
  station_.refuse(request, Refusal::NoResources);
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
  peer_incarnation_ = reply->incarnation;
  last_stale_attempt_ = reply->attempt;
  phase_started_ = Clock::now();
  hello_owed_ = used_ = true;
  wire_->set_flowing(true);
  open();
}

void RcChannel::open() {
  phase_ = Phase::Open;
  if (hello_owed_) {
    hello_owed_ = !posted(wire_->send_hello());
    if (phase_ != Phase::Open) return;
    if (hello_owed_) return check_back_soon();
  }
  set_status(Status::Ready);
  station_.environment().events.on_ready(route_);
}

void RcChannel::on_ended(int error, Bytes data) {
  if (phase_ == Phase::Dialing) return on_dial_failed(error, data);
  fail(error != 0 ? error : -FI_ECONNRESET);
}

void RcChannel::on_dial_failed(int error, Bytes data) {
  error_ = error;
  const std::optional<Handshake> reply = parse_handshake(data);
  if (reply && reply->version != kWireVersion) {
    log_version_mismatch(route_.address, reply->version);
    return stop_dialing(-FI_ENOPROTOOPT);
  }
  const Refusal refusal = reply ? reply->refusal : Refusal::None;
  if (refusal == Refusal::Crossed) return wait(kWaitForWinner);
  if (refusal == Refusal::NoResources) error_ = -FI_EREMOTEIO;
  const bool worth_repeating = refusal == Refusal::Stale || refusal == Refusal::NoResources ||
                               error == -FI_ECONNABORTED || error == -FI_ETIMEDOUT;
  worth_repeating ? wait(kPauseAfterRefusal) : stop_dialing(error);
}

}  // namespace lazyverbs::rc
