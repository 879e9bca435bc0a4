#include "cm/connection.hpp"
#include "util/random.hpp"

namespace lazyverbs {
namespace {

using namespace std::chrono_literals;
using Kind = CmEvent::Kind;

constexpr auto kResolutionTimeout = 2000ms;
constexpr auto kFirstPause = 100ms;
constexpr auto kLongestPause = 2s;
constexpr auto kTimeForNotification = 10s;

// A lost ARP packet, or a busy subnet manager.
bool is_transient(int error) {
  return error == -FI_ETIMEDOUT || error == -FI_EAGAIN || error == -FI_EBUSY ||
         error == -FI_EHOSTUNREACH || error == -FI_ENODATA || error == -FI_ENOBUFS;
}

}  // namespace

AllocRef Connection::create(const Executor& executor, ConnectionOwner& owner) {
  const QueueRef until_adopted(*new Connection(State::Idle));
  return until_adopted->adopt(executor, owner);
}

QueueRef Connection::create_request(Bytes data) {
  QueueRef request(*new Connection(State::Requested));
  request->attempt_->data = PrivateData(data);
  return request;
}

AllocRef Connection::adopt(const Executor& executor, ConnectionOwner& owner) {
  attempt_->timer.emplace(executor, [this] {
    const QueueRef while_in_callback = enqueue();
    on_timer(Clock::now());
  });
  lock_ = executor.lock;
  owner_ = &owner;
  return AllocRef(*this);
}

QpRef Connection::link(const QueuePair& qp) {
  qp_ = &qp;
  return QpRef(*this);
}

void Connection::acquire(RefKind kind) {
  ++total_references_;
  ++counts_[static_cast<size_t>(kind)];
}

void Connection::release(RefKind kind) {
  if (--counts_[static_cast<size_t>(kind)] == 0) {
    if (kind == RefKind::Qp) qp_ = nullptr;
    if (kind == RefKind::Alloc || (kind == RefKind::Queue && !lock_)) destroy();
  }
  if (--total_references_ == 0) delete this;
}

void Connection::destroy() {
  state_ = State::Destroyed;
  owner_ = nullptr;
  attempt_.reset();
  id_.reset();
}

int Connection::bind(const Address& local) {
  return state_ == State::Idle ? id_->bind(local) : -FI_EOPBADSTATE;
}

int Connection::listen(int backlog) {
  if (state_ != State::Idle) return -FI_EOPBADSTATE;
  const int error = id_->listen(backlog);
  if (error == 0) state_ = State::Listening;
  return error;
}

int Connection::connect(const Address& local, const Address& remote, Bytes data,
                        Clock::duration timeout) {
  if (state_ != State::Idle || qp_ == nullptr) return -FI_EOPBADSTATE;
  attempt_->data = PrivateData(data);
  attempt_->local = local;
  attempt_->remote = remote.seen_from(local);
  const int error = id_->resolve_address(attempt_->local, attempt_->remote, kResolutionTimeout);
  if (error != 0 && !is_transient(error)) return error;
  state_ = State::ResolvingAddress;
  start_clock(timeout);
  step_done(error);
  return 0;
}

int Connection::accept(Bytes data, Clock::duration timeout) {
  if (state_ != State::Requested || qp_ == nullptr || !lock_) return -FI_EOPBADSTATE;
  attempt_->data = PrivateData(data);
  const int error = id_->accept(*qp_, attempt_->data.bytes());
  if (error != 0 && !is_transient(error)) {
    reject({});
    return error;
  }
  state_ = State::Accepting;
  start_clock(timeout);
  step_done(error);
  return 0;
}

void Connection::reject(Bytes data) {
  if (state_ != State::Requested) return;
  state_ = State::Ended;
  id_->reject(data);
}

void Connection::disconnect() {
  reject({});
  if (state_ == State::Ended || state_ == State::Destroyed) return;
  if (state_ == State::Established) {
    id_->disconnect();
  } else {
    // Only destroying the id cancels a resolution, a request, a reply or a listen.
    id_.reset();
  }
  state_ = State::Ended;
  cancel_timer();
}

// The kernel is told only at the deadline, since it repeats its reply until it has a confirmation.
// If a connection ends just after rdma_notify, Linux never cancels that reply, and destroying the
// id then blocks for over a minute.
void Connection::notice_traffic() {
  if (has_replied()) attempt_->has_seen_traffic = true;
}

void Connection::deliver_request(QueueRef request) {
  if (state_ == State::Listening) owner_->on_request(std::move(request));
}

// Each event counts only in the states that expect it, so late and repeated ones are absorbed.
void Connection::deliver(const CmEvent& event) {
  switch (event.kind) {
    case Kind::AddressResolved:
      if (state_ != State::ResolvingAddress) break;
      state_ = State::ResolvingRoute;
      take_step();
      break;
    case Kind::RouteResolved:
      if (state_ != State::ResolvingRoute) break;
      state_ = State::Connecting;
      attempt_->is_resolved = true;
      attempt_->pausing = false;
      if (const int error =
              qp_ != nullptr ? id_->connect(*qp_, attempt_->data.bytes()) : -FI_ECANCELED) {
        end(error);
      }
      break;
    case Kind::ResolutionFailed:
      if (!is_resolving()) break;
      // The kernel reports any bad status from the subnet administrator like this, "busy" too.
      step_done(state_ == State::ResolvingRoute && event.error == -FI_EINVAL ? -FI_EBUSY
                                                                             : event.error);
      break;
    case Kind::Response:
      if (state_ != State::Connecting) break;
      attempt_->data = PrivateData(event.data);
      attempt_->has_answer = true;
      take_step();
      break;
    case Kind::Established:
      // iWARP's connector gets this in place of a response.
      if (state_ == State::Accepting || state_ == State::Connecting) establish(event.data);
      break;
    case Kind::Failed:
      if (attempt_) attempt_->was_rejected_by_listener = event.is_from_listener;
      // An acceptor that ends it before it has our confirmation rejects it.
      if (state_ == State::Established && event.error == -FI_ECONNREFUSED) {
        end(-FI_ECONNRESET, event.data);
      } else if (is_under_way() || state_ == State::Established) {
        end(event.error, event.data);
      }
      break;
    case Kind::Disconnected:
      if (state_ == State::Established) {
        end(0);
      } else if (is_under_way()) {
        end(-FI_ECONNRESET);
      }
      break;
    case Kind::DeviceRemoved:
      if (state_ == State::Destroyed) break;
      // The removal waits until the id is gone.
      id_.reset();
      if (state_ != State::Ended) end(-FI_ENODEV);
      break;
  }
}

// The step that this state is for, which may have failed before.
void Connection::take_step() {
  attempt_->pausing = false;
  if (state_ == State::ResolvingAddress)
    return step_done(id_->resolve_address(attempt_->local, attempt_->remote, kResolutionTimeout));
  if (state_ == State::ResolvingRoute) return step_done(id_->resolve_route(kResolutionTimeout));
  if (qp_ == nullptr) return end(-FI_ECANCELED);
  if (state_ == State::Accepting) return step_done(id_->accept(*qp_, attempt_->data.bytes()));
  if (const int error = id_->confirm(*qp_)) return step_done(error);
  establish(PrivateData(attempt_->data).bytes());
}

void Connection::step_done(int error) {
  if (error == 0) return;
  if (!is_transient(error)) return end(error);
  attempt_->pausing = true;
  arm_timer(std::min<Clock::duration>(backoff(kFirstPause, attempt_->pauses++, kLongestPause),
                                      attempt_->deadline - Clock::now()));
}

void Connection::start_clock(Clock::duration timeout) {
  attempt_->deadline = Clock::now() + timeout;
  arm_timer(timeout);
}

void Connection::on_timer(Clock::time_point now) {
  if (!is_under_way()) return;
  if (now >= attempt_->deadline && std::exchange(attempt_->has_seen_traffic, false)) {
    id_->notify_established();
    attempt_->deadline = now + kTimeForNotification;
  }
  if (now >= attempt_->deadline) {
    if (must_await_answer() && owner_->on_overdue()) return;
    return end(is_resolving() ? -FI_EHOSTUNREACH : -FI_ETIMEDOUT);
  }
  arm_timer(attempt_->deadline - now);
  if (attempt_->pausing) take_step();
}

void Connection::arm_timer(Clock::duration delay) {
  if (auto& timer = attempt_->timer) timer->arm(delay);
}

void Connection::cancel_timer() {
  if (!attempt_) return;
  if (auto& timer = attempt_->timer) timer->cancel();
}

void Connection::establish(Bytes data) {
  state_ = State::Established;
  attempt_.reset();
  owner_->on_established(data);
}

void Connection::end(int error, Bytes data) {
  if (id_) {
    // On an established connection, this also answers the peer's request to disconnect.
    disconnect();
  } else {
    state_ = State::Ended;
    cancel_timer();
  }
  owner_->on_ended(error, data);
}

}  // namespace lazyverbs
