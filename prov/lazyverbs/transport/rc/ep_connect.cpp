// How an Ep comes by its connection.

#include "transport/rc/ep.hpp"
#include "util/log.hpp"
#include "util/random.hpp"
#include "util/settings.hpp"

namespace lazyverbs::rc {
using namespace std::chrono_literals;

namespace {

// Or of a firewall's leave.
bool is_for_lack_of_route(int error) {
  return error == -FI_ENETUNREACH || error == -FI_EHOSTUNREACH || error == -FI_EADDRNOTAVAIL ||
         error == -FI_ENODEV || error == -FI_EACCES || error == -FI_EPERM || error == -FI_EINVAL;
}

}  // namespace

void Ep::log_unanswered(int error) const {
  params().connector.log_unanswered(rail().port(), iface().name_on(path().local), address_to_call(),
                                    error);
}

void Ep::order_qp() noexcept {
  if (const int error = without_exceptions([this] { return rail().order_qp(*this), 0; }))
    on_queue_pair(Failure{error});
}

void Ep::on_queue_pair(Result<QueuePair> handle) noexcept {
  excuse_time_in_line();
  request_ ? send_reply(handle) : send_request(handle);
}

int Ep::create_qp(Result<QueuePair>& handle) {
  if (!handle) return handle.error();
  auto qp = Qp::create(*rail().queues(), *this, route_, timer_, handle.take(), posted_);
  if (!qp) return qp.error();
  qp_ = qp.take();
  qp_->note_use();
  on_qp_created(static_cast<bool>(request_));
  return 0;
}

void Ep::attach_qp_to(AllocRef connection) {
  connection_ = std::move(connection);
  connection_->set_traffic_class(params().traffic_class);
  linked_qp_ = connection_->link(qp_->handle());
}

// It does nothing unless the request cannot be withdrawn.
void Ep::abandon_request() {
  if (!connection_ || !connection_->must_await_answer()) return;
  linked_qp_ = {};
  iface().abandoned_requests().add(std::exchange(qp_, nullptr)->abandon(), std::move(connection_));
}

bool Ep::on_overdue() {
  stop_connecting(-FI_ETIMEDOUT);
  return true;
}

void Ep::drop_attempt() {
  abandon_request();
  iface().cancel_qp(*this);
  linked_qp_ = {};
  connection_ = {};
  if (qp_) posted_ = qp_->sends().posted();
  qp_.reset();
  iface().conn_cache().note(*this, ConnCache::State::None);
}

Clock::duration Ep::retry_pause(unsigned retries) const { return backoff(50ms, retries, 2s); }

// The kernel repeats a request every four seconds, so peers that overflowed a backlog together
// would do so again. Asking afresh, each at a time of its own, spreads them out.
Clock::duration Ep::patience() const { return backoff(6s, error_ == -FI_ETIMEDOUT ? 1 : 0, 12s); }

// Nothing was sent, so there is nothing to drain.
void Ep::stop_connecting(int error) {
  drop_attempt();
  give_up(error);
}

bool Ep::ask_for_slot(ConnCache::State want) {
  iface().cancel_qp(*this);
  timer_.cancel();
  if (state_ == State::Queued) excuse_time_in_line();
  enter(State::Queued);
  return iface().conn_cache().ask(*this, want);
}

// With the queues made, all that can have been refused is the queue pair, or its buffers.
bool Ep::waits_for_queue_pair(int error) {
  if (error == 0 || qp_ || rail().queues() == nullptr ||
      !iface().conn_cache().wait_for_others(*this)) {
    return false;
  }
  state_ = State::Queued;
  return true;
}

// The peer is not to blame for our own queue.
void Ep::excuse_time_in_line() {
  const Clock::time_point now = Clock::now();
  deadline_ += now - std::exchange(state_since_, now);
}

void Ep::on_slot_granted() noexcept {
  excuse_time_in_line();
  request_ ? accept() : start_connect();
}

void Ep::start_connect() noexcept {
  wanted_ = true;
  if (is_overdue()) {
    if (error_ == -FI_EHOSTUNREACH) log_unanswered(error_);
    return stop_connecting(error_ != 0 ? error_ : -FI_ETIMEDOUT);
  }
  on_attempt();
  if (ask_for_slot(ConnCache::State::WantsToConnect)) order_qp();
}

void Ep::send_request(Result<QueuePair>& handle) noexcept {
  state_ = State::Connecting;
  timer_.arm(patience());
  const int error = without_exceptions([&] {
    if (const int failure = create_qp(handle)) return failure;
    auto connection = params().connector.create(params().executor, *this);
    if (!connection) return connection.error();
    attach_qp_to(connection.take());
    connection_->set_listening_port(iface().name().port());
    RailRequest request{iface().next_request(session_.id())};
    request.handshake.flags = handshake_flags();
    request.handshake.set_path(path());
    const bool needs_name = path().local != 0;
    if (needs_name) request.set_name(iface().name());
    request.handshake = sign(request.handshake);
    const int failure = connection_->connect(
        iface().name_on(path().local).with_port(0), address_to_call(),
        needs_name ? bytes_of(request) : bytes_of(request.handshake), deadline_ - Clock::now());
    if (is_for_lack_of_route(failure)) log_unanswered(failure);
    return failure;
  });
  if (error != 0 && !waits_for_queue_pair(error)) stop_connecting(error);
}

bool Ep::consider(QueueRef request, const Handshake& handshake) noexcept {
  if (wins_crossing()) return iface().refuse(request, Refusal::Crossed), false;
  if (session_.is_stale(handshake)) return iface().refuse(request, Refusal::Stale), false;
  // The peer has tired of waiting in our line, and must hear that we are alive. It keeps its place.
  flags_.said_busy = request_ && state_ == State::Queued && !flags_.said_busy;
  if (flags_.said_busy) return iface().refuse(request, Refusal::Busy), false;
  if (request_) iface().refuse(request_, Refusal::Stale);
  request_ = std::move(request);
  session_.note(handshake);
  // The peer has restarted, or has given up the connection that we still hold.
  if (state_ != State::Connecting && (qp_ || state_ == State::Draining))
    return fail(-FI_ECONNRESET), true;
  if (state_ == State::Connecting) drop_attempt();
  if (state_ == State::Idle) renew_deadline();
  accept();
  return true;
}

void Ep::accept() noexcept {
  on_attempt();
  if (ask_for_slot(ConnCache::State::WantsToAccept)) order_qp();
}

void Ep::send_reply(Result<QueuePair>& handle) noexcept {
  state_ = State::Accepting;
  const Handshake request = parse_handshake(request_->request_data()).value_or(Handshake());
  on_handshake(request);
  Handshake reply = iface().reply(session_.propose(request.session));
  reply.flags = handshake_flags();
  reply = sign(reply);
  const int error = without_exceptions([&] {
    if (const int failure = create_qp(handle)) return failure;
    attach_qp_to(request_->adopt(params().executor, *this));
    return connection_->accept(bytes_of(reply), settings().connect_timeout);
  });
  if (waits_for_queue_pair(error)) return;
  const QueueRef answered = std::move(request_);
  if (error == 0) return;
  iface().refuse(answered, Refusal::NoResources);
  drop_attempt();
  fail(error);
}

void Ep::on_established(Bytes data) {
  if (state_ == State::Accepting) return timer_.arm({});
  if (state_ != State::Connecting) return;
  const std::optional<Handshake> reply = parse_handshake(data);
  if (!reply || reply->version != kWireVersion) {
    LV_WARN(EP_CTRL, "%s is not a lazyverbs RDM endpoint of this release; check the address",
            route_.address.text().c_str());
    return stop_connecting(-FI_ECONNREFUSED);
  }
  if (!is_signed_by_peer(*reply)) return stop_connecting(-FI_EKEYREJECTED);
  session_.note(*reply);
  state_since_ = Clock::now();
  timer_.cancel();
  flags_.owes_first_packet = flags_.used = true;
  qp_->admit_packets(true);
  on_handshake(*reply);
  join_session(reply->session);
  if (state_ == State::Connecting) open();
}

// What the two sides knew of each other holds only if both have kept the same session.
void Ep::join_session(uint64_t id) {
  if (session_.join(id)) return;
  LV_INFO(EP_CTRL, "%s has restarted since our last connection", route_.address.text().c_str());
  events().on_restarted(route_);
}

void Ep::open() {
  state_ = State::Connected;
  if (flags_.owes_first_packet) {
    // It is empty, and lets the acceptor send.
    flags_.owes_first_packet = !posted(qp_->send({}, {}, {}));
    if (state_ != State::Connected) return;
    if (flags_.owes_first_packet) return check_back_soon();
  }
  on_open();
  if (state_ == State::Connected) on_connected();
}

void Ep::on_connected() {
  iface().conn_cache().note(*this, ConnCache::State::Established);
  become_ready();
}

void Ep::on_ended(int error, Bytes data) {
  if (state_ == State::Connecting) {
    const std::optional<Handshake> answer = parse_handshake(data);
    if (!answer && (error == -FI_ECONNREFUSED ||
                    (connection_->is_unresolved() && is_for_lack_of_route(error)))) {
      log_unanswered(error);
    }
    // iWARP's TCP connection can find its port taken, or be dropped by a busy listener.
    if (!answer && (error == -FI_ECONNRESET || error == -FI_EADDRINUSE)) error = -FI_ECONNABORTED;
    const Handshake reply =
        answer.value_or(Handshake{.refusal = error == -FI_EBUSY ? Refusal::Busy : Refusal::None});
    return on_refused(reply.version, reply.refusal, error);
  }
  // A peer that disconnects by agreement says Fin first. It looks like a reset if its confirmation
  // was lost.
  const bool may_be_orderly = error == 0 || error == -FI_ECONNRESET;
  if (may_be_orderly && state_ != State::Draining) events().drain();
  if (!may_be_orderly || !flags_.heard_fin) fail(error != 0 ? error : -FI_ECONNRESET);
}

}  // namespace lazyverbs::rc
