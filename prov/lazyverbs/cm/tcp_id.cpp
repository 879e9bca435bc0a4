#include "cm/tcp_id.hpp"

#include <algorithm>

#include "util/limits.hpp"
#include "util/random.hpp"

namespace lazyverbs {
namespace {

// Most descriptors are left to the application, and to its peers on this node.
size_t most_unanswered_requests() {
  return std::clamp<size_t>(soft_limit(RLIMIT_NOFILE) / 8, 4, 1024);
}

}  // namespace

TcpId::~TcpId() {
  if (is_enlisted_) {
    const std::lock_guard guard(shared_.mutex);
    shared_.ids.erase(key_);
  }
  if (attempt_ && attempt_->unanswered) reject({});
  attempt_.reset();
  disconnect();
}

// The listener.

int TcpId::bind(const Address& local) {
  auto socket = TcpSocket::listen(local);
  if (!socket) return socket.error();
  local_ = socket->local_address();
  attempt_->socket = socket.take();
  return 0;
}

int TcpId::listen(int /*backlog*/) {
  attempt_->server = std::make_unique<TcpServer>(
      executor(), std::move(attempt_->socket), shared_.slow_callers,
      [this](TcpSocket socket, const TcpMsg& msg) { on_msg(std::move(socket), msg); });
  return attempt_->server->start();
}

void TcpId::on_msg(TcpSocket socket, const TcpMsg& msg) {
  if (msg.kind == TcpMsg::Kind::Request) return take_request(std::move(socket), msg);
  if (msg.kind != TcpMsg::Kind::Disconnect) return;
  // That id is under another lock than the listener's.
  const std::lock_guard guard(shared_.mutex);
  const auto found = shared_.ids.find(msg.key);
  if (found == shared_.ids.end()) return;
  found->second->has_heard_disconnect_ = true;
  if (auto& timer = found->second->timer_) timer->arm({});
}

void TcpId::take_request(TcpSocket socket, const TcpMsg& request) {
  // One who has hung up has replaced this attempt.
  if (socket.has_hung_up()) return;
  const Address source = socket.remote_address();
  if (source.as_ipv6() != request.ip) return void(socket.send({.kind = TcpMsg::Kind::Translated}));
  if (shared_.unanswered_requests.count() >= most_unanswered_requests())
    return void(socket.send({.kind = TcpMsg::Kind::Busy}));

  QueueRef connection = Connection::create_request(request.private_data());
  connection->join(shared_.connections);
  auto id = std::make_unique<TcpId>(shared_, *connection);
  id->local_ = local_;
  id->remote_ = source.with_port(request.port);
  id->key_ = request.key + 1;
  id->attempt_->socket = std::move(socket);
  id->attempt_->unanswered = shared_.unanswered_requests.take();
  id->attempt_->peer = request.qp;
  connection->attach(std::move(id));
  connection_.deliver_request(std::move(connection));
}

// The acceptor.

int TcpId::accept(const QueuePair& qp, Bytes data) {
  // On RoCE, each try waits in the kernel for a neighbour that the caller has named.
  constexpr unsigned kMostTries = 3;
  if (++attempt_->tries > kMostTries || attempt_->socket.has_hung_up()) return -FI_ECONNRESET;
  if (const int error = describe_own(qp, &attempt_->peer)) {
    if (error == -FI_EADDRNOTAVAIL) answer({.kind = TcpMsg::Kind::NoPath});
    return error;
  }
  if (const int error = connect_qp(qp, attempt_->own, attempt_->peer)) return error;
  // Enlisted first: the peer hangs up before it says that it disconnects, so one of the two is
  // seen.
  if (const int error = enlist()) return error;
  if (attempt_->socket.has_hung_up()) return -FI_ECONNRESET;

  answer(TcpMsg{.kind = TcpMsg::Kind::Reply, .qp = attempt_->own.address}.with_data(data));
  attempt_.reset();
  owes_disconnect_ = true;
  // No confirmation comes but the peer's first packet, so a slow peer holds no socket.
  raise(CmEvent::Kind::Established);
  return 0;
}

void TcpId::reject(Bytes data) { answer(TcpMsg{.kind = TcpMsg::Kind::Reject}.with_data(data)); }

// A peer that does not get it finds the socket closed, and calls again.
void TcpId::answer(const TcpMsg& msg) {
  if (!attempt_->unanswered) return;
  attempt_->socket.send(msg);
  attempt_->socket = {};
  attempt_->unanswered.reset();
}

// The connector.

int TcpId::resolve_address(const Address& local, const Address& remote,
                           std::chrono::milliseconds timeout) {
  local_ = local.with_port(local_.port());
  remote_ = remote;
  TcpCall::Owner& owner = *this;
  const int error = without_exceptions([&] {
    attempt_->call = std::make_unique<TcpCall>(executor(), owner);
    return attempt_->call->connect(local, remote, timeout);
  });
  if (error != 0) attempt_->call.reset();
  return error;
}

void TcpId::on_connected(int error) {
  if (error == 0) return deliver({CmEvent::Kind::AddressResolved});
  attempt_->call.reset();
  deliver({CmEvent::Kind::ResolutionFailed, error});
}

int TcpId::resolve_route(std::chrono::milliseconds /*timeout*/) {
  key_ = (random_word() | 2) & ~uint64_t{1};
  if (const int error = enlist()) return error;
  raise(CmEvent::Kind::RouteResolved);
  return 0;
}

int TcpId::connect(const QueuePair& qp, Bytes data) {
  if (const int error = describe_own(qp, nullptr)) return error;
  TcpMsg request{.kind = TcpMsg::Kind::Request,
                 .key = key_,
                 .ip = local_.as_ipv6(),
                 .port = local_.port(),
                 .qp = attempt_->own.address};
  const int error = attempt_->call->send(request.with_data(data));
  owes_disconnect_ = error == 0;
  return error;
}

void TcpId::on_answer(Result<TcpMsg> answer) {
  attempt_->call.reset();
  const Bytes data = answer ? answer->private_data() : Bytes();
  if (const int error = error_in(answer)) {
    // Only a reply that was lost leaves the peer with anything.
    owes_disconnect_ = error == -FI_ECONNABORTED;
    return deliver({CmEvent::Kind::Failed, error, data});
  }
  attempt_->peer = answer->qp;
  deliver({CmEvent::Kind::Response, 0, data});
}

// It logs what the owner cannot tell from the error and the data.
int TcpId::error_in(Result<TcpMsg>& answer) const {
  using enum TcpMsg::Kind;
  if (answer.error() == -FI_ECONNABORTED) return answer.error();
  const AddressText peer = remote_.text();
  if (answer.error() == -FI_ENOPROTOOPT) {
    LV_WARN(EP_CTRL,
            "%s speaks another wire protocol of the TCP connector; run one release on all nodes",
            peer.c_str());
    return answer.error();
  }
  switch (answer ? answer->kind : Request) {
    case Reply:
      return 0;
    case Reject:
      return answer->data_size != 0 ? -FI_ECONNREFUSED : -FI_ECONNABORTED;
    case Busy:
      return -FI_EBUSY;
    case NoPath:
      LV_WARN(
          EP_CTRL,
          "%s answers by TCP, but its port has no GID or partition that goes with ours; put all "
          "ranks on one RDMA network with FI_LAZYVERBS_DEVICES",
          peer.c_str());
      return -FI_ENETUNREACH;
    case Translated:
      LV_WARN(EP_CTRL,
              "%s sees another address than our %s, and so cannot call back; set "
              "FI_LAZYVERBS_INTERFACE to a network without address translation",
              peer.c_str(), local_.host_text().c_str());
      return -FI_ENETUNREACH;
    default:
      LV_WARN(EP_CTRL, "%s is not a lazyverbs RDM endpoint that connects by TCP; check the address",
              peer.c_str());
      return -FI_EREMOTEIO;
  }
}

int TcpId::confirm(const QueuePair& qp) {
  if (const int error = connect_qp(qp, attempt_->own, attempt_->peer)) return error;
  attempt_.reset();
  return 0;
}

// Either side.

int TcpId::describe_own(const QueuePair& qp, const QpAddress* peer) {
  return without_exceptions([&] {
    // A step that is repeated keeps what the queue pair may already have been given.
    if (qp.get()->state != IBV_QPS_INIT) return 0;
    auto own = describe_qp(qp, local_, attempt_->traffic_class, peer);
    if (own) attempt_->own = *own;
    return own.error();
  });
}

int TcpId::enlist() {
  return without_exceptions([this] {
    timer_.emplace(executor(), [this] { on_timer(); });
    const std::lock_guard guard(shared_.mutex);
    is_enlisted_ = shared_.ids.try_emplace(key_, this).second;
    return is_enlisted_ ? 0 : -FI_EALREADY;
  });
}

void TcpId::disconnect() {
  if (std::exchange(owes_disconnect_, false) && !has_heard_disconnect_)
    shared_.notifier.tell(local_, remote_, key_ ^ 1);
}

// The state machine takes no event within one of its own calls.
void TcpId::raise(CmEvent::Kind kind) {
  raised_ = kind;
  if (timer_) timer_->arm({});
}

void TcpId::on_timer() {
  if (const std::optional<CmEvent::Kind> kind = std::exchange(raised_, std::nullopt)) {
    if (has_heard_disconnect_ && timer_) timer_->arm({});
    return deliver({*kind});
  }
  if (!has_heard_disconnect_) return;
  // Before we have confirmed, nothing is lost by trying again.
  attempt_ ? deliver({CmEvent::Kind::Failed, -FI_ECONNABORTED})
           : deliver({CmEvent::Kind::Disconnected});
}

// This may destroy the id.
void TcpId::deliver(const CmEvent& event) {
  const QueueRef while_delivering = connection_.enqueue();
  while_delivering->deliver(event);
}

}  // namespace lazyverbs
