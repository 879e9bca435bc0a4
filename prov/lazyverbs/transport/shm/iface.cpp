#include "transport/shm/iface.hpp"

#include "transport/shm/ep.hpp"
#include "util/random.hpp"

namespace lazyverbs::shm {
namespace {

constexpr auto kHousekeeping = std::chrono::milliseconds(250);

}  // namespace

Iface::Iface(const IfaceParams& params)
    : lazyverbs::Iface(params),
      poller_(params),
      fd_queue_(params.executor),
      timer_(params.executor, [this] { on_timer(); }) {}

int Iface::listen(const Address& local) {
  const int error = open_listener(local);
  if (error == 0) return 0;
  LV_WARN(
      EP_CTRL, "%s cannot listen for peers on this node: %s; %s", local.text().c_str(),
      describe(error),
      remedy_for_resource(error, "choose a free port, or widen FI_LAZYVERBS_PORT_RANGE").c_str());
  return error;
}

int Iface::open_listener(const Address& local) {
  const PortRange ports = local.port() != 0
                              ? PortRange{local.port(), local.port()}
                              : settings().port_range.value_or(PortRange{32768, 65535});
  const uint64_t start = random_word();
  auto listener = Result<Socket>(Failure{-FI_EADDRINUSE});
  for (unsigned i = 0; i < ports.size(); ++i) {
    name_ = local.with_port(ports.at(start + i));
    listener = Socket::listen(name_);
    if (listener.error() != -FI_EADDRINUSE) break;
  }
  if (!listener) return listener.error();
  listener_ = listener.take();
  const int error = watch_listener();
  if (error != 0) listener_ = {};
  return error;
}

int Iface::watch_listener() {
  auto handler = FdHandler::create(params_.executor, listener_.descriptor(),
                                   [this] { on_listener_readable(); });
  if (handler) handler_ = handler.take();
  return handler.error();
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

void Iface::on_listener_readable() {
  constexpr int kAcceptsPerTurn = 32;
  for (int i = 0; i < kAcceptsPerTurn && accept_one();) ++i;
}

// False if there is no point in asking for another now.
bool Iface::accept_one() {
  auto socket = listener_.accept();
  if (socket.error() == -FI_EAGAIN || socket.error() == -FI_ECONNABORTED) return false;
  if (socket.error() == -FI_EACCES) {
    LV_INFO(EP_CTRL,
            "%s shares no memory with another user's process, which needs a device to reach it",
            name().text().c_str());
    return true;
  }
  if (accepted_.empty() || !socket) timer_.arm(kHousekeeping);
  if (!socket) {
    LV_WARN(EP_CTRL, "%s cannot take a peer on this node: %s; %s", name().text().c_str(),
            describe(socket.error()), remedy_for_resource(socket.error()).c_str());
    // The listener stays readable, and would keep the async thread spinning.
    handler_.reset();
    return false;
  }
  std::list<Accepted> one;
  one.push_back({socket.take(), nullptr, Clock::now() + settings().connect_timeout});
  auto handler = FdHandler::create(params_.executor, one.front().socket.descriptor(),
                                   [this, accepted = one.begin()] { on_request(accepted); });
  // Without it the caller is cut off, and calls again.
  if (!handler) return false;
  one.front().handler = handler.take();
  accepted_.splice(accepted_.end(), one);
  // Its connection message is usually there already.
  on_request(std::prev(accepted_.end()));
  return true;
}

void Iface::on_timer() {
  accepted_.remove_if([](const Accepted& accepted) { return accepted.deadline < Clock::now(); });
  if (!accepted_.empty() || !handler_) timer_.arm(kHousekeeping);
  if (!handler_) watch_listener();
}

void Iface::on_request(std::list<Accepted>::iterator accepted) {
  auto request = accepted->socket.receive();
  if (request.error() == -FI_EAGAIN) return;
  accepted->handler.reset();
  Socket socket = std::move(accepted->socket);
  accepted_.erase(accepted);
  // One who has hung up has replaced this attempt.
  if (socket.has_hung_up()) return;
  if (request) return answer(std::move(socket), *request);
  LV_WARN(EP_CTRL, "%s cannot read a connection request from this node: %s; %s",
          name().text().c_str(), describe(request.error()),
          remedy_for_resource(request.error(), "check the caller's address").c_str());
  socket.send({.kind = ConnMsg::Kind::Refused});
}

void Iface::answer(Socket socket, ReceivedMsg& request) {
  const ConnMsg& msg = request.msg;
  const auto refuse = [&](ConnMsg::Kind kind) { socket.send({.kind = kind}); };
  const Address peer = Address::from_ipv6(msg.ip).with_port(msg.port).seen_from(name());
  const Refusal refusal = screen_request(*this, msg, peer, [&] {
    return msg.kind != ConnMsg::Kind::Request || peer == name_ ? Refusal::WrongAddress
                                                               : Refusal::None;
  });
  if (refusal != Refusal::None)
    return refuse(refusal == Refusal::WrongKey ? ConnMsg::Kind::WrongKey : ConnMsg::Kind::Refused);
  Route& route = params_.events.route_to(peer);
  if (route.ep && !static_cast<Ep&>(*route.ep).make_way(socket)) return;
  if (!route.ep) route.ep = std::make_unique<Ep>(*this, route);
  auto& ep = static_cast<Ep&>(*route.ep);
  if (ep.wins_crossing()) return refuse(ConnMsg::Kind::Crossed);
  ep.accept(std::move(socket), msg.ring_size);
}

}  // namespace lazyverbs::shm
