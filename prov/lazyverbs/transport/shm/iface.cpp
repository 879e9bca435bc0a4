#include "transport/shm/iface.hpp"

#include "transport/shm/ep.hpp"

namespace lazyverbs::shm {

void Iface::attach(Listener& listener, const Address& name) {
  name_ = name;
  inbox_.emplace(listener.inboxes(), name.context(), params_.executor, [this] { on_requests(); });
}

bool Iface::connect(Route& route, bool is_last) {
  auto socket = Socket::connect(route.address);
  if (!socket && socket.error() != -FI_EAGAIN && !is_last) return false;
  if (socket.error() == -FI_ECONNREFUSED) socket = Socket::connect_to_version_2(route.address);
  auto ep = std::make_unique<Ep>(*this, route);
  ep->start_connect(std::move(socket));
  route.ep = std::move(ep);
  return true;
}

void Iface::on_requests() {
  constexpr int kRequestsPerTurn = 32;
  for (int i = 0; i < kRequestsPerTurn && inbox_; ++i) {
    std::optional<ConnRequest> request = inbox_->take();
    if (!request) return;
    // One who has hung up has replaced this attempt.
    if (!request->socket.has_hung_up()) answer(*request);
  }
}

void Iface::answer(ConnRequest& request) {
  const auto refuse = [&](ConnMsg::Kind kind) { request.socket.send({.kind = kind}); };
  const Refusal refusal = screen_request(*this, request.msg, request.peer, [&] {
    return request.msg.kind != ConnMsg::Kind::Request || request.peer == name_
               ? Refusal::WrongAddress
               : Refusal::None;
  });
  if (refusal != Refusal::None)
    return refuse(refusal == Refusal::WrongKey ? ConnMsg::Kind::WrongKey : ConnMsg::Kind::Refused);
  Route& route = params_.events.route_to(request.peer);
  if (route.ep && !static_cast<Ep&>(*route.ep).make_way(request.socket)) return;
  if (!route.ep) route.ep = std::make_unique<Ep>(*this, route);
  auto& ep = static_cast<Ep&>(*route.ep);
  if (ep.wins_crossing()) return refuse(ConnMsg::Kind::Crossed);
  ep.accept(std::move(request.socket), request.msg.ring_size);
}

}  // namespace lazyverbs::shm
