#include "link/shm/shm_link.hpp"

#include "base/limits.hpp"
#include "base/log.hpp"
#include "base/random.hpp"
#include "base/settings.hpp"

namespace lazyverbs::shm {
namespace {

constexpr auto kHousekeeping = std::chrono::milliseconds(250);

}  // namespace

ShmLink::ShmLink(const LinkEnvironment& environment, const RegionTable& regions, Pulse& pulse)
    : station_{environment, regions, pulse}, timer_(environment.executor, [this] { on_timer(); }) {}

int ShmLink::listen(const Address& local) {
  const PortRange ports = local.port() != 0
                              ? PortRange{local.port(), local.port()}
                              : settings().port_range.value_or(PortRange{32768, 65535});
  const uint64_t start = random_word();
  auto listener = Result<Socket>(Failure{-FI_EADDRINUSE});
  for (unsigned i = 0; i < ports.size(); ++i) {
    station_.name = local.with_port(ports.at(start + i));
    listener = Socket::listen(station_.name);
    if (listener.error() != -FI_EADDRINUSE) break;
  }
  if (!listener) return listener.error();
  listener_ = listener.take();
  const int error = watch_listener();
  if (error != 0) listener_ = {};
  return error;
}

int ShmLink::watch_listener() {
  auto watch =
      Watch::create(station_.environment.executor, listener_.descriptor(), [this] { on_call(); });
  if (watch) watch_ = watch.take();
  return watch.error();
}

bool ShmLink::dial(Route& route, bool insist) {
  auto socket = Socket::connect(route.address);
  if (!socket && socket.error() != -FI_EAGAIN && !insist) return false;
  if (socket.error() == -FI_ECONNREFUSED) socket = Socket::connect_to_version_2(route.address);
  auto channel = std::make_unique<ShmChannel>(station_, route);
  channel->dial(std::move(socket));
  route.channel = std::move(channel);
  return true;
}

void ShmLink::on_call() {
  constexpr int kCallersPerTurn = 32;
  for (int i = 0; i < kCallersPerTurn && take_caller();) ++i;
}

// False if there is no point in asking for another now.
bool ShmLink::take_caller() {
  auto socket = listener_.accept();
  if (socket.error() == -FI_EAGAIN || socket.error() == -FI_ECONNABORTED) return false;
  if (socket.error() == -FI_EACCES) {
    LV_INFO(EP_CTRL,
            "%s shares no memory with another user's process, which needs a device to reach it",
            name().text().c_str());
    return true;
  }
  if (callers_.empty() || !socket) timer_.arm(kHousekeeping);
  if (!socket) {
    LV_WARN(EP_CTRL, "%s cannot take a peer on this node: %s; %s", name().text().c_str(),
            describe(socket.error()), remedy_for_resource(socket.error()).c_str());
    // The listener stays readable, and would keep the service thread spinning.
    watch_.reset();
    return false;
  }
  std::list<Caller> one;
  one.push_back({socket.take(), nullptr, Clock::now() + settings().connect_timeout});
  auto watch = Watch::create(station_.environment.executor, one.front().socket.descriptor(),
                             [this, caller = one.begin()] { on_hello(caller); });
  // Without it the caller is cut off, and calls again.
  if (!watch) return false;
  one.front().watch = watch.take();
  callers_.splice(callers_.end(), one);
  // Its greeting is usually there already.
  on_hello(std::prev(callers_.end()));
  return true;
}

void ShmLink::on_timer() {
  callers_.remove_if([](const Caller& caller) { return caller.deadline < Clock::now(); });
  if (!callers_.empty() || !watch_) timer_.arm(kHousekeeping);
  if (!watch_) watch_listener();
}

void ShmLink::on_hello(std::list<Caller>::iterator caller) {
  auto hello = caller->socket.receive();
  if (hello.error() == -FI_EAGAIN) return;
  caller->watch.reset();
  Socket socket = std::move(caller->socket);
  callers_.erase(caller);
  // One who has hung up has replaced this attempt.
  if (socket.has_hung_up()) return;
  if (hello) return answer(std::move(socket), *hello);
  LV_WARN(EP_CTRL, "%s cannot read a greeting from this node: %s; %s", name().text().c_str(),
          describe(hello.error()),
          remedy_for_resource(hello.error(), "check the caller's address").c_str());
  socket.send({.kind = Greeting::Kind::Refused});
}

void ShmLink::answer(Socket socket, Letter& hello) {
  const Greeting& greeting = hello.greeting;
  const auto refuse = [&](Greeting::Kind kind) { socket.send({.kind = kind}); };
  const Address peer = Address::from_ipv6(greeting.ip).with_port(greeting.port).seen_from(name());
  if (greeting.version != kWireVersion) log_version_mismatch(peer, greeting.version);
  if (greeting.version != kWireVersion || greeting.kind != Greeting::Kind::Hello ||
      peer == name()) {
    return refuse(Greeting::Kind::Refused);
  }
  if (!station_.environment.key.admits(greeting, peer, name()))
    return refuse(Greeting::Kind::WrongKey);

  Route& route = station_.environment.events.route_to(peer);
  // The other link settles what becomes of its own channel.
  if (route.channel && route.channel->kind() != Channel::Kind::SharedMemory) {
    return refuse(Greeting::Kind::Refused);
  }
  if (route.channel && !static_cast<ShmChannel&>(*route.channel).make_way(socket)) return;
  if (!route.channel) route.channel = std::make_unique<ShmChannel>(station_, route);
  auto& channel = static_cast<ShmChannel&>(*route.channel);
  if (channel.outranks_peer()) return refuse(Greeting::Kind::Crossed);
  channel.accept(std::move(socket), greeting.ring_size);
}

}  // namespace lazyverbs::shm
