#include "transport/shm/listener.hpp"

#include "util/random.hpp"

namespace lazyverbs::shm {
namespace {

constexpr auto kHousekeeping = std::chrono::milliseconds(250);

}  // namespace

Listener::Listener(const ListenerParams& params)
    : lazyverbs::Listener(params),
      inboxes_(params.contexts),
      timer_(params.executor, [this] { on_timer(); }) {}

int Listener::listen(const Address& local) {
  const int error = open_listener(local);
  if (error == 0) return 0;
  LV_WARN(
      EP_CTRL, "%s cannot listen for peers on this node: %s; %s", local.text().c_str(),
      describe(error),
      remedy_for_resource(error, "choose a free port, or widen FI_LAZYVERBS_PORT_RANGE").c_str());
  return error;
}

int Listener::open_listener(const Address& local) {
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

int Listener::watch_listener() {
  auto handler = FdHandler::create(params_.executor, listener_.descriptor(),
                                   [this] { on_listener_readable(); });
  if (handler) handler_ = handler.take();
  return handler.error();
}

void Listener::on_listener_readable() {
  constexpr int kAcceptsPerTurn = 32;
  for (int i = 0; i < kAcceptsPerTurn && accept_one();) ++i;
}

// False if there is no point in asking for another now.
bool Listener::accept_one() {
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

void Listener::on_timer() {
  accepted_.remove_if([](const Accepted& accepted) { return accepted.deadline < Clock::now(); });
  if (!accepted_.empty() || !handler_) timer_.arm(kHousekeeping);
  if (!handler_) watch_listener();
}

void Listener::on_request(std::list<Accepted>::iterator accepted) {
  auto request = accepted->socket.receive();
  if (request.error() == -FI_EAGAIN) return;
  accepted->handler.reset();
  Socket socket = std::move(accepted->socket);
  accepted_.erase(accepted);
  // One who has hung up has replaced this attempt.
  if (socket.has_hung_up()) return;
  if (request) return pass_on(std::move(socket), request->msg);
  LV_WARN(EP_CTRL, "%s cannot read a connection request from this node: %s; %s",
          name().text().c_str(), describe(request.error()),
          remedy_for_resource(request.error(), "check the caller's address").c_str());
  socket.send({.kind = ConnMsg::Kind::Refused});
}

void Listener::pass_on(Socket socket, const ConnMsg& msg) {
  const Address source = Address::from_ipv6(msg.ip).with_port(msg.port).seen_from(name());
  ConnRequest request{std::move(socket), msg, source.with_context(msg.context)};
  const Refusal refusal = speaks_our_version(source, msg.version)
                              ? inboxes_.post(request, source, name_.with_context(msg.peer_context))
                              : Refusal::Version;
  // One that is only cut off calls again.
  if (refusal == Refusal::None || refusal == Refusal::Busy) return;
  request.socket.send(
      {.kind = refusal == Refusal::NoContext ? ConnMsg::Kind::NoContext : ConnMsg::Kind::Refused});
}

}  // namespace lazyverbs::shm
