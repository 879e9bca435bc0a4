#pragma once

#include <mutex>
#include <unordered_map>

#include "cm/connection.hpp"
#include "cm/tcp_call.hpp"
#include "cm/tcp_notifier.hpp"
#include "cm/tcp_server.hpp"

namespace lazyverbs {

class TcpId;

// What a process's TcpIds share.
struct TcpState {
  AsyncThread& async_thread;
  ConnectionList& connections;
  TcpNotifier notifier{async_thread};
  // Each of either holds a socket.
  Tally slow_callers{};
  Tally unanswered_requests{};
  // For `ids`. It nests inside the owners' locks.
  std::mutex mutex{};
  // The ends that a peer may disconnect, by their keys.
  std::unordered_map<uint64_t, TcpId*> ids{};
};

// A CmId that moves its queue pair itself, and has a socket only from its request to the answer.
// Resolving the address is making the TCP connection, and there is no route to resolve.
class TcpId final : public CmId, TcpCall::Owner {
 public:
  TcpId(TcpState& shared, Connection& connection) : shared_(shared), connection_(connection) {}
  ~TcpId() override;

  int bind(const Address& local) override;
  void set_traffic_class(uint8_t value) override { attempt_->traffic_class = value; }
  void set_listening_port(uint16_t port) override { local_ = local_.with_port(port); }
  int listen(int backlog) override;
  int resolve_address(const Address& local, const Address& remote,
                      std::chrono::milliseconds timeout) override;
  int resolve_route(std::chrono::milliseconds timeout) override;
  int connect(const QueuePair& qp, Bytes data) override;
  int confirm(const QueuePair& qp) override;
  int accept(const QueuePair& qp, Bytes data) override;
  void notify_established() override {}
  void reject(Bytes data) override;
  void disconnect() override;
  Address local_address() const override { return local_; }
  Address remote_address() const override { return remote_; }
  bool is_on(const Port& /*port*/) const override { return true; }

 private:
  // What an established connection no longer needs. A listener keeps it.
  struct Attempt {
    // A listener's until it listens, and a request's until it is answered.
    TcpSocket socket;
    Tally::Share unanswered;
    std::unique_ptr<TcpServer> server;
    std::unique_ptr<TcpCall> call;
    std::optional<uint8_t> traffic_class;
    unsigned tries = 0;
    LocalQp own;
    QpAddress peer;
  };

  Executor executor() const { return {shared_.async_thread, connection_.lock()}; }
  void on_msg(TcpSocket socket, const TcpMsg& msg);
  void take_request(TcpSocket socket, const TcpMsg& request);
  void answer(const TcpMsg& msg);
  void on_connected(int error) override;
  void on_answer(Result<TcpMsg> answer) override;
  int error_in(Result<TcpMsg>& answer) const;

  int describe_own(const QueuePair& qp, const QpAddress* peer);
  int enlist();
  void raise(CmEvent::Kind kind);
  void on_timer();
  void deliver(const CmEvent& event);

  TcpState& shared_;
  Connection& connection_;
  // Where the two endpoints listen.
  Address local_;
  Address remote_;
  uint64_t key_ = 0;
  std::optional<CmEvent::Kind> raised_;
  // It is in `ids`, and has a timer.
  bool is_enlisted_ = false;
  // The peer may hold its end of the connection.
  bool owes_disconnect_ = false;
  std::atomic<bool> has_heard_disconnect_ = false;
  std::optional<Timer> timer_;
  std::unique_ptr<Attempt> attempt_ = std::make_unique<Attempt>();
};

}  // namespace lazyverbs
