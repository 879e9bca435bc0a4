#include "cm/tcp_call.hpp"

#include "util/limits.hpp"

namespace lazyverbs {

TcpCall::TcpCall(Executor executor, Owner& owner)
    : executor_(std::move(executor)),
      owner_(owner),
      timer_(executor_, [this] { answer_ ? report_answer() : report_connected(-FI_ETIMEDOUT); }) {}

int TcpCall::watch(FdHandler::When when, void (TcpCall::*callback)()) {
  return without_exceptions([&] {
    auto handler = FdHandler::create(
        executor_, socket_.descriptor(), [this, callback] { (this->*callback)(); }, when);
    if (handler) handler_ = handler.take();
    return handler.error();
  });
}

int TcpCall::connect(const Address& local, const Address& remote, Clock::duration timeout) {
  auto socket = TcpSocket::create(local);
  if (!socket) {
    LV_WARN_SPARSE(
        EP_CTRL, "cannot open a TCP socket on %s: %s; %s", local.host_text().c_str(),
        describe(socket.error()),
        remedy_for_resource(socket.error(), "check that the node still has that address").c_str());
    return socket.error();
  }
  socket_ = socket.take();
  if (const int error = socket_.connect(remote)) return error;
  timer_.arm(timeout);
  return watch(FdHandler::When::Writable, &TcpCall::on_writable);
}

void TcpCall::on_writable() { report_connected(socket_.connect_error()); }

void TcpCall::report_connected(int error) {
  timer_.cancel();
  handler_.reset();
  owner_.on_connected(error);
}

int TcpCall::send(const TcpMsg& msg) {
  const int error = watch(FdHandler::When::Readable, &TcpCall::on_readable);
  return error != 0 ? error : socket_.send(msg);
}

// Whoever hangs up first keeps its port for a minute. The listener has only one, but ours come from
// the range in which the next job's endpoints will listen.
void TcpCall::on_readable() {
  constexpr std::chrono::milliseconds kWaitForHangUp{100};
  if (answer_) return report_answer();
  auto answer = socket_.receive();
  if (answer.error() == -FI_EAGAIN) return;
  if (answer) {
    answer_ = *answer;
    return timer_.arm(kWaitForHangUp);
  }
  handler_.reset();
  owner_.on_answer(answer);
}

void TcpCall::report_answer() {
  timer_.cancel();
  handler_.reset();
  socket_ = {};
  owner_.on_answer(answer_.value_or(TcpMsg()));
}

}  // namespace lazyverbs
