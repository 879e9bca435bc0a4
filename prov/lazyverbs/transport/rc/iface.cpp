#include "transport/rc/iface.hpp"

#include "transport/rc/ep.hpp"
#include "util/settings.hpp"

namespace lazyverbs::rc {

Iface::Iface(const IfaceParams& params)
    : lazyverbs::Iface(params),
      incarnation_(random_word() | 1),
      conn_cache_(params.executor, settings().max_connections) {}

int Iface::listen(const Address& local) {
  auto listener =
      params_.connections.listen(params_.executor, *this, local, ConnectionManager::kBacklog);
  if (!listener) return listener.error();
  listener_ = listener.take();
  name_ = local.with_port(listener_->local_address().port());
  return 0;
}

bool Iface::connect(Route& route, bool /*is_last*/) {
  auto ep = std::make_unique<Ep>(*this, route);
  ep->start_connect();
  route.ep = std::move(ep);
  return true;
}

int Iface::open_queues() {
  if (queues_) return 0;
  auto created = SharedQueues::create(params_);
  if (!created) return created.error();
  queues_ = created.take();
  cq_ = queues_->cq().get();
  poll_cq_ = queues_->cq().poll_call();
  if (expects_solicited_) queues_->expect_solicited();
  params_.events.on_iface_opened();
  return 0;
}

Handshake Iface::next_request(uint64_t session) {
  ++attempts_;
  return reply(session);
}

Handshake Iface::reply(uint64_t session) const {
  return {
      .port = name_.port(), .incarnation = incarnation_, .attempt = attempts_, .session = session};
}

void Iface::refuse(const QueueRef& request, Refusal refusal) const {
  Handshake answer = reply(0);
  answer.refusal = refusal;
  request->reject(bytes_of(answer));
}

Refusal Iface::check_addresses(const Connection& request, const Address& peer) const {
  if (request.local_address() != name_ || peer == name_) {
    LV_WARN(EP_CTRL, "refused %s, which asked for %s at %s; give it the name from fi_getname",
            peer.text().c_str(), request.local_address().text().c_str(), name_.text().c_str());
    return Refusal::WrongAddress;
  }
  if (request.is_on(params_.protection_domain.port())) return Refusal::None;
  log_wrong_adapter(name_);
  return Refusal::WrongAdapter;
}

void Iface::on_request(QueueRef request) {
  const std::optional<Handshake> handshake = parse_handshake(request->request_data());
  const Address source = request->remote_address();
  if (!handshake) {
    LV_WARN(EP_CTRL, "refused %s, which is not a lazyverbs RDM endpoint; check its address",
            source.host_text().c_str());
    return request->reject({});
  }
  const Address peer = source.with_port(handshake->port);
  if (handshake->version == kWireVersion &&
      (handshake->incarnation == 0 || handshake->attempt == 0)) {
    LV_WARN(EP_CTRL, "refused %s, whose request is malformed; run one release on all nodes",
            peer.text().c_str());
    return request->reject({});
  }
  const Refusal refusal =
      screen_request(*this, *handshake, peer, [&] { return check_addresses(*request, peer); });
  if (refusal != Refusal::None) return refuse(request, refusal);
  // Saying so is much quicker than accepting, and tells the peer that we are alive.
  if (request->time_in_line() > kLongestTimeInLine) return refuse(request, Refusal::Busy);
  Route& route = params_.events.route_to(peer);
  if (!route.ep) route.ep = std::make_unique<Ep>(*this, route);
  static_cast<Ep&>(*route.ep).consider(std::move(request), *handshake);
}

void Iface::on_ended(int error, Bytes /*data*/) {
  LV_WARN(EP_CTRL, "%s can take no more connections: %s; reopen the endpoint on a working device",
          name().text().c_str(), describe(error));
}

void Iface::dispatch_unusual(const ibv_wc& wc, Qp* qp) {
  const bool is_send = SendQueue::is_send(wc);
  if (qp == nullptr) {
    // Left behind by a destroyed QP. Its own buffers went with it, but shared ones live on.
    ReceiveQueue* shared = queues_->shared_receives();
    if (!is_send && shared != nullptr) shared->recycle(ReceiveQueue::Buffer::of(wc));
    return;
  }
  IfaceEvents& events = params_.events;
  Ep& ep = qp->ep();
  const bool failed = wc.status != IBV_WC_SUCCESS;
  const int error = failed ? ep.on_failed_completion(wc) : 0;
  if (is_send) {
    const SendQueue::Outcome outcome = qp->sends().retire(wc);
    if (outcome.reported) {
      events.on_completion(qp->route(), outcome.comp, error, wc.status);
    }
    return;
  }
  ReceiveQueue::Buffer& buffer = ReceiveQueue::Buffer::of(wc);
  const Bytes packet(buffer.data(), failed ? 0 : wc.byte_len);
  if (!failed && (qp->flowing() || ep.admit_packet()) && !ep.on_signal(packet))
    events.on_packet(qp->route(), packet);
  qp->receives().recycle(buffer);
}

}  // namespace lazyverbs::rc
