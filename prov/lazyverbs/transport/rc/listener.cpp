#include "transport/rc/listener.hpp"

namespace lazyverbs::rc {

int Listener::listen(const Address& local) {
  auto listener = params_.connector.listen(params_.executor, *this, local, Connector::kBacklog);
  if (!listener) return listener.error();
  listener_ = listener.take();
  name_ = local.with_port(listener_->local_address().port());
  return params_.rails == nullptr || listener_->local_address().is_wildcard() ? 0
                                                                              : listen_on_rails();
}

int Listener::listen_on_rails() {
  std::vector<Address> served{name_};
  for (size_t rail = 1; rail < params_.rails->size(); ++rail) {
    const Address address = params_.rails->name_on(rail, name_);
    if (!address.is_set() || std::ranges::count(served, address) != 0) continue;
    auto listener = params_.connector.listen(params_.executor, *this, address, Connector::kBacklog);
    if (!listener) return listener.error();
    of_rails_.push_back(listener.take());
    served.push_back(address);
  }
  return 0;
}

Address Listener::sender_of(const Connection& request, const Handshake& handshake) const {
  Address host = request.remote_address();
  if (params_.rails != nullptr && handshake.path().remote != 0) {
    const Bytes data = request.request_data();
    RailRequest whole;
    copy_bytes(&whole, data.data(), std::min(data.size(), sizeof whole));
    host = whole.name_from(host);
  }
  return host.with_port(handshake.port).with_context(handshake.context);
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
  const Address peer = sender_of(*connection, *handshake);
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
