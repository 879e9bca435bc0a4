#include "transport/rc/listener.hpp"

namespace lazyverbs::rc {

int Listener::listen(const Address& local) {
  auto listener = params_.connector.listen(params_.executor, *this, local, Connector::kBacklog);
  if (!listener) return listener.error();
  listener_ = listener.take();
  name_ = local.with_port(listener_->local_address().port());
  return 0;
}

void Listener::on_request(QueueRef connection) {
  const std::optional<Handshake> handshake = parse_handshake(connection->request_data());
  const Address source = connection->remote_address();
  if (!handshake) {
    LV_WARN(EP_CTRL, "refused %s, which is not a lazyverbs RDM endpoint; check its address",
            source.host_text().c_str());
    return connection->reject({});
  }
  const bool is_current = speaks_our_version(source.with_port(handshake->port), handshake->version);
  const Address peer = source.with_port(handshake->port).with_context(handshake->context);
  if (is_current && (handshake->incarnation == 0 || handshake->attempt == 0)) {
    LV_WARN(EP_CTRL, "refused %s, whose request is malformed; run one release on all nodes",
            peer.text().c_str());
    return connection->reject({});
  }
  const Clock::time_point arrived = Clock::now() - connection->time_in_line();
  ConnRequest request{std::move(connection), *handshake, peer, arrived};
  const Refusal refusal =
      is_current ? inboxes_.post(request, peer, name_.with_context(handshake->peer_context))
                 : Refusal::Version;
  if (refusal != Refusal::None)
    request.connection->reject(bytes_of(Handshake{.refusal = refusal, .port = name_.port()}));
}

void Listener::on_ended(int error, Bytes /*data*/) {
  LV_WARN(EP_CTRL, "%s can take no more connections: %s; reopen the endpoint on a working device",
          name().text().c_str(), describe(error));
}

}  // namespace lazyverbs::rc
