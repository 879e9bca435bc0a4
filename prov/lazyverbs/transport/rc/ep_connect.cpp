// How an Ep comes by its connection.
#include <algorithm>

#include "transport/rc/ep.hpp"
#include "util/log.hpp"
#include "util/random.hpp"
#include "util/settings.hpp"

namespace lazyverbs::rc {
namespace {

using namespace std::chrono_literals;

constexpr auto kFirstRetry = 50ms;
constexpr auto kSlowestRetry = 2s;
// The winner's request is already on its way; this only covers its failing.
constexpr auto kWaitForWinner = 2s;

}  // namespace

int Ep::create_qp() {
  if (const int error = station_.open_queues()) return error;
  auto qp = Qp::create(*station_.queues(), *this, route_, timer_, posted_);
  if (!qp) return qp.error();
  qp_ = qp.take();
  qp_->note_use();
  return 0;
}

void Ep::attach_qp_to(AllocRef connection) {
  connection_ = std::move(connection);
  connection_->set_traffic_class(station_.params().traffic_class);
  linked_qp_ = connection_->link(qp_->handle());
}

void Ep::drop_attempt() {
  linked_qp_ = {};
  connection_ = {};
  if (qp_) posted_ = qp_->sends().posted();
  qp_.reset();
  station_.conn_cache().note(*this, ConnCache::State::None);
}

void Ep::wait(Clock::duration pause) {
  drop_attempt();
  phase_ = Phase::Waiting;
  timer_.arm(std::min(pause, deadline_ - Clock::now()));
}

void Ep::wait_to_retry() {
  wait(backoff(kFirstRetry, retries_, kSlowestRetry));
  if (retries_ < UINT8_MAX) ++retries_;
}

// The kernel repeats a request every four seconds, so peers that overflowed a backlog together
// would do so again. Asking afresh, each at a time of its own, spreads them out.
Clock::duration Ep::patience() const { return backoff(6s, error_ == -FI_ETIMEDOUT ? 1 : 0, 12s); }

void Ep::check_on_connect() {
  if (!connection_->awaits_answer() || Clock::now() - phase_started_ < 2 * kLongestTimeInLine)
    return timer_.arm(patience());
  error_ = -FI_ETIMEDOUT;
  wait({});
}

// Nothing was sent, so there is nothing to drain.
void Ep::stop_connecting(int error) {
  drop_attempt();
  give_up(error);
}

bool Ep::ask_for_slot(ConnCache::State connect) {
  timer_.cancel();
  if (phase_ == Phase::Queued) excuse_time_in_line();
  phase_ = Phase::Queued;
  phase_started_ = Clock::now();
  return station_.conn_cache().ask(*this, connect);
}

// With the queues made, all that can have been refused is the queue pair, or its buffers.
bool Ep::waits_for_queue_pair(int error) {
  if (error == 0 || qp_ || station_.queues() == nullptr ||
      !station_.conn_cache().wait_for_others(*this)) {
    return false;
  }
  phase_ = Phase::Queued;
  return true;
}

// The peer is not to blame for our own queue.
void Ep::excuse_time_in_line() {
  const Clock::time_point now = Clock::now();
  deadline_ += now - std::exchange(phase_started_, now);
}

void Ep::on_slot_granted() noexcept {
  excuse_time_in_line();
  request_ ? accept() : start_connect();
}

void Ep::start_connect() noexcept {
  wanted_ = true;
  if (Clock::now() >= deadline_) return stop_connecting(error_ != 0 ? error_ : -FI_ETIMEDOUT);
  if (!ask_for_slot(ConnCache::State::WantsToConnect)) return;
  phase_ = Phase::Connecting;
  timer_.arm(patience());
  const int error = without_exceptions([this] { return start_attempt(); });
  if (error != 0 && !waits_for_queue_pair(error)) stop_connecting(error);
}

int Ep::start_attempt() {
  if (const int error = create_qp()) return error;
  auto connection = station_.manager().create(station_.params().executor, *this);
  if (!connection) return connection.error();
  attach_qp_to(connection.take());
  return connection_->connect(
      station_.name().with_port(0), route_.address,
      bytes_of(station_.sign(station_.next_request(session_), route_.address)),
      deadline_ - Clock::now());
}

void Ep::consider(QueueRef request, const Handshake& handshake) noexcept {
  if (phase_ == Phase::Connecting && route_.address < station_.name()) {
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
  if (phase_ != Phase::Connecting && (qp_ || phase_ == Phase::Draining))
    return fail(-FI_ECONNRESET);
  if (phase_ == Phase::Connecting) drop_attempt();
  if (phase_ == Phase::Idle) deadline_ = Clock::now() + settings().connect_timeout;
  accept();
}

void Ep::accept() noexcept {
  if (!ask_for_slot(ConnCache::State::WantsToAccept)) return;
  phase_ = Phase::Accepting;
  const uint64_t kept = parse_handshake(request_->request_data()).value_or(Handshake()).session;
  offered_session_ = kept != 0 && kept == session_ ? session_ : random_word() | 1;
  const int error = without_exceptions([&] {
    if (const int failure = create_qp()) return failure;
    attach_qp_to(request_->adopt(station_.params().executor, *this));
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

void Ep::on_established(Bytes data) {
  if (phase_ == Phase::Accepting) return timer_.arm({});
  if (phase_ != Phase::Connecting) return;
  const std::optional<Handshake> reply = parse_handshake(data);
  if (!reply || reply->version != kWireVersion) {
    LV_WARN(EP_CTRL, "%s is not a lazyverbs RDM endpoint of this release; check the address",
            route_.address.text().c_str());
    return stop_connecting(-FI_ECONNREFUSED);
  }
  if (!station_.params().key.admits(*reply, route_.address, station_.name())) {
    return stop_connecting(-FI_EKEYREJECTED);
  }
  peer_incarnation_ = reply->incarnation;
  last_stale_attempt_ = reply->attempt;
  phase_started_ = Clock::now();
  timer_.cancel();
  owes_first_packet_ = used_ = true;
  qp_->set_flowing(true);
  join_session(reply->session);
  open();
}

void Ep::open() {
  phase_ = Phase::Open;
  if (owes_first_packet_) {
    owes_first_packet_ = !posted(qp_->send_first());
    if (phase_ != Phase::Open) return;
    if (owes_first_packet_) return check_back_soon();
  }
  retries_ = 0;
  station_.conn_cache().note(*this, ConnCache::State::Established);
  set_status(Status::Ready);
  station_.params().events.on_ready(route_);
}

void Ep::on_ended(int error, Bytes data) {
  if (phase_ == Phase::Connecting) return on_connect_failed(error, data);
  // A peer that parts says Fin first. It looks like a reset if its confirmation was lost.
  const bool may_be_orderly = error == 0 || error == -FI_ECONNRESET;
  if (may_be_orderly && phase_ != Phase::Draining) station_.params().events.drain();
  if (!may_be_orderly || !heard_fin_) fail(error != 0 ? error : -FI_ECONNRESET);
}

void Ep::on_connect_failed(int error, Bytes data) {
  error_ = error;
  const std::optional<Handshake> reply = parse_handshake(data);
  if (reply && reply->version != kWireVersion) {
    log_version_mismatch(route_.address, reply->version);
    return stop_connecting(-FI_ENOPROTOOPT);
  }
  const Refusal refusal = reply ? reply->refusal : Refusal::None;
  // The peer is alive, and will get round to us.
  if (refusal == Refusal::Crossed || refusal == Refusal::Busy)
    deadline_ = Clock::now() + settings().connect_timeout;
  if (refusal == Refusal::Crossed) return wait(kWaitForWinner);
  if (refusal == Refusal::Busy) return wait_to_retry();
  if (refusal == Refusal::WrongAdapter) {
    log_wrong_adapter(route_.address);
    return stop_connecting(-FI_ENETUNREACH);
  }
  if (refusal == Refusal::WrongKey) {
    AuthKey::log_mismatch(route_.address);
    return stop_connecting(-FI_EKEYREJECTED);
  }
  if (refusal == Refusal::NoResources) error_ = -FI_EREMOTEIO;
  const bool worth_repeating = refusal == Refusal::Stale || refusal == Refusal::NoResources ||
                               error == -FI_ECONNABORTED || error == -FI_ETIMEDOUT;
  worth_repeating ? wait_to_retry() : stop_connecting(error);
}

}  // namespace lazyverbs::rc
