#pragma once

#include "cm/tcp_socket.hpp"
#include "util/async_thread.hpp"

namespace lazyverbs {

// The caller's side of one exchange. Its calls and its owner's are under the executor's lock.
class TcpCall : Immovable {
 public:
  // Either may destroy the call.
  class Owner {
   public:
    virtual void on_connected(int error) = 0;
    // As TcpSocket::receive(). It comes once the listener has hung up, unless it fails.
    virtual void on_answer(Result<TcpMsg> answer) = 0;

   protected:
    ~Owner() = default;
  };

  TcpCall(Executor executor, Owner& owner);

  // After success, on_connected() follows within the timeout. A lack of resources is logged.
  [[nodiscard]] int connect(const Address& local, const Address& remote, Clock::duration timeout);
  // After success, on_answer() follows, unless the listener's process is stopped.
  [[nodiscard]] int send(const TcpMsg& msg);

 private:
  int watch(FdHandler::When when, void (TcpCall::*callback)());
  void on_writable();
  void on_readable();
  void report_connected(int error);
  void report_answer();

  const Executor executor_;
  Owner& owner_;
  TcpSocket socket_;
  std::optional<TcpMsg> answer_;
  std::unique_ptr<FdHandler> handler_;
  Timer timer_;
};

}  // namespace lazyverbs
