#include "cm/tcp_server.hpp"

#include "util/limits.hpp"

namespace lazyverbs {
namespace {

constexpr std::chrono::milliseconds kTimeBetweenSweeps{250};

}  // namespace

TcpServer::TcpServer(Executor executor, TcpSocket listener, Tally& slow_callers, OnMsg on_msg)
    : executor_(std::move(executor)),
      listener_(std::move(listener)),
      slow_callers_(slow_callers),
      on_msg_(std::move(on_msg)),
      timer_(executor_, [this] { on_timer(); }) {}

int TcpServer::start() {
  auto handler = FdHandler::create(executor_, listener_.descriptor(), [this] {
    constexpr int kAcceptsPerTurn = 32;
    for (int i = 0; i < kAcceptsPerTurn && accept_one();) ++i;
  });
  if (handler) handler_ = handler.take();
  return handler.error();
}

// False if there is no point in asking for another now.
bool TcpServer::accept_one() {
  auto socket = listener_.accept();
  if (socket) {
    auto msg = socket->receive();
    msg.error() == -FI_EAGAIN ? wait_for(socket.take()) : pass_on(socket.take(), msg);
    return true;
  }
  const int error = socket.error();
  if (error == -FI_EAGAIN || error == -FI_ECONNABORTED) return false;
  if (!callers_.empty()) return callers_.pop_front(), true;
  LV_WARN_SPARSE(EP_CTRL, "%s cannot take a peer's call: %s; %s",
                 listener_.local_address().text().c_str(), describe(error),
                 remedy_for_resource(error).c_str());
  // The listener stays readable, and would keep the async thread spinning.
  timer_.arm(kTimeBetweenSweeps);
  handler_.reset();
  return false;
}

// Whoever is cut off here calls again, if it is a peer.
void TcpServer::wait_for(TcpSocket socket) {
  if (callers_.empty()) {
    timer_.arm(kTimeBetweenSweeps);
  } else if (slow_callers_.count() >= kMostSlowCallers) {
    callers_.pop_front();
  }
  std::list<Caller> one;
  one.push_back({std::move(socket), slow_callers_.take(), Clock::now() + kTimeToSpeak});
  auto handler = FdHandler::create(executor_, one.front().socket.descriptor(),
                                   [this, caller = one.begin()] { on_readable(caller); });
  if (!handler) return;
  one.front().handler = handler.take();
  callers_.splice(callers_.end(), one);
}

void TcpServer::on_readable(std::list<Caller>::iterator caller) {
  auto msg = caller->socket.receive();
  if (msg.error() == -FI_EAGAIN) return;
  caller->handler.reset();
  TcpSocket socket = std::move(caller->socket);
  callers_.erase(caller);
  pass_on(std::move(socket), msg);
}

void TcpServer::pass_on(TcpSocket socket, Result<TcpMsg> msg) {
  if (msg) return on_msg_(std::move(socket), *msg);
  if (msg.error() == -FI_ECONNABORTED) return;
  const AddressText caller = socket.remote_address().host_text();
  if (msg.error() != -FI_ENOPROTOOPT) {
    LV_WARN_SPARSE(EP_CTRL, "refused %s, which is not a lazyverbs RDM endpoint; check its address",
                   caller.c_str());
    return;
  }
  LV_WARN_SPARSE(
      EP_CTRL, "%s speaks another wire protocol of the TCP connector; run one release on all nodes",
      caller.c_str());
  socket.send({.kind = TcpMsg::Kind::Reject});
}

void TcpServer::on_timer() {
  callers_.remove_if([](const Caller& caller) { return caller.deadline < Clock::now(); });
  if (!callers_.empty() || !handler_) timer_.arm(kTimeBetweenSweeps);
  // After a failure, the timer comes again.
  if (!handler_) std::ignore = start();
}

}  // namespace lazyverbs
