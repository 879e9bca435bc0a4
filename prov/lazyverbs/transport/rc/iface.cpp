#include "transport/rc/iface.hpp"

#include "util/log.hpp"

namespace lazyverbs::rc {

int Iface::listen(const Address& local) {
  auto listener = station_.manager().listen(station_.params().executor, *this, local,
                                            ConnectionManager::kBacklog);
  if (!listener) return listener.error();
  listener_ = listener.take();
  station_.set_name(local.with_port(listener_->local_address().port()));
  return 0;
}

void Iface::connect(Route& route) {
  auto ep = std::make_unique<Ep>(station_, route);
  ep->start_connect();
  route.ep = std::move(ep);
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
  if (handshake->version != kWireVersion) {
    log_version_mismatch(peer, handshake->version);
    return station_.refuse(request, Refusal::Version);
  }
  if (request->local_address() != name() || peer == name()) {
    LV_WARN(EP_CTRL, "refused %s, which asked for %s at %s; give it the name from fi_getname",
            peer.text().c_str(), request->local_address().text().c_str(), name().text().c_str());
    return station_.refuse(request, Refusal::WrongAddress);
  }
  if (!request->is_on(station_.params().protection_domain.port())) {
    log_wrong_adapter(name());
    return station_.refuse(request, Refusal::WrongAdapter);
  }
  if (handshake->incarnation == 0 || handshake->attempt == 0) {
    LV_WARN(EP_CTRL, "refused %s, whose request is malformed; run one release on all nodes",
            peer.text().c_str());
    return request->reject({});
  }
  if (!station_.params().key.admits(*handshake, peer, name())) {
    return station_.refuse(request, Refusal::WrongKey);
  }
  // Saying so is much quicker than accepting, and tells the peer that we are alive.
  if (request->time_in_line() > kLongestTimeInLine) return station_.refuse(request, Refusal::Busy);
  Route& route = station_.params().events.route_to(peer);
  if (!route.ep) route.ep = std::make_unique<Ep>(station_, route);
  // An Ep in shared memory hears by itself if its peer has gone, so the next try finds none.
  if (route.ep->kind() != Ep::Kind::Verbs) return station_.refuse(request, Refusal::Stale);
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
    ReceiveQueue* shared = station_.queues()->shared_receives();
    if (!is_send && shared != nullptr) shared->recycle(ReceiveQueue::Buffer::of(wc));
    return;
  }
  IfaceEvents& events = station_.params().events;
  Ep& ep = qp->ep();
  const bool failed = wc.status != IBV_WC_SUCCESS;
  const int error = failed ? ep.on_failed_completion(wc) : 0;
  if (is_send) {
    const SendQueue::Outcome outcome = qp->sends().retire(wc);
    if (outcome.reported) {
      events.on_completion(qp->route(), outcome.completion, error, wc.status);
    }
    return;
  }
  ReceiveQueue::Buffer& buffer = ReceiveQueue::Buffer::of(wc);
  if (!failed && ep.admit_packet()) {
    events.on_packet(qp->route(), {buffer.data(), wc.byte_len});
  }
  qp->receives().recycle(buffer);
}

unsigned Iface::polls_to_drain() const {
  return station_.queues() != nullptr ? station_.queues()->cq_entries() / kBatch + 1 : 0;
}

void Iface::rearm() const {
  if (is_open()) station_.queues()->rearm();
}

}  // namespace lazyverbs::rc
