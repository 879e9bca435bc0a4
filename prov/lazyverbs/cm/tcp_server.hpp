#pragma once

#include <atomic>
#include <list>

#include "cm/tcp_socket.hpp"
#include "util/async_thread.hpp"
#include "util/tally.hpp"

namespace lazyverbs {

// Takes calls on a listening socket, and passes on those that bring a whole message. Anyone can
// call, so a caller that keeps it waiting has little time, and little company.
class TcpServer : Immovable {
 public:
  static constexpr std::chrono::seconds kTimeToSpeak{2};
  // For all of a process's servers. Each can have one more.
  static constexpr size_t kMostSlowCallers = 32;

  // It may not destroy the server.
  using OnMsg = std::function<void(TcpSocket, const TcpMsg&)>;

  TcpServer(Executor executor, TcpSocket listener, Tally& slow_callers, OnMsg on_msg);

  [[nodiscard]] int start();

 private:
  struct Caller {
    TcpSocket socket;
    Tally::Share share;
    Clock::time_point deadline;
    std::unique_ptr<FdHandler> handler{};
  };

  bool accept_one();
  void wait_for(TcpSocket socket);
  void on_readable(std::list<Caller>::iterator caller);
  void pass_on(TcpSocket socket, Result<TcpMsg> msg);
  void on_timer();

  const Executor executor_;
  TcpSocket listener_;
  Tally& slow_callers_;
  const OnMsg on_msg_;
  std::unique_ptr<FdHandler> handler_;
  // The oldest first.
  std::list<Caller> callers_;
  Timer timer_;
};

}  // namespace lazyverbs
