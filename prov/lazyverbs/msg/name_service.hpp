// Finds a datagram endpoint by IP address and port, through the connection manager's datagram
// service. The answer travels as the data of a rejection, which leaves no state on either side.
#pragma once

#include <optional>

#include "cm/rdmacm_connector.hpp"
#include "msg/datagram_name.hpp"

namespace lazyverbs::msg {

class NameServer final : ConnectionOwner, Immovable {
 public:
  explicit NameServer(const DatagramName& name) : name_(name) {}
  [[nodiscard]] int listen(RdmacmConnector& connector, const Executor& executor,
                           const Address& local);

 private:
  void on_request(QueueRef request) override;
  void on_ended(int /*error*/, Bytes /*data*/) override {}

  DatagramName name_;
  AllocRef listener_;
};

class NameLookup final : ConnectionOwner, Immovable {
 public:
  // Gives -FI_EAGAIN until the answer comes or FI_LAZYVERBS_CONNECT_TIMEOUT has passed. A node that
  // refuses is asked again for at most five seconds.
  Result<DatagramName> advance(RdmacmConnector& connector, const Executor& executor,
                               const QueuePair& qp, const Address& local, const Address& remote);

 private:
  void on_established(Bytes data) override { on_ended(-FI_ECONNREFUSED, data); }
  void on_ended(int error, Bytes data) override;

  const Clock::time_point started_ = Clock::now();
  // When to ask, unless a question is on its way.
  std::optional<Clock::time_point> ask_at_ = started_;
  std::optional<DatagramName> name_;
  int error_ = -FI_EAGAIN;
  AllocRef connection_;
  QpRef linked_qp_;
};

}  // namespace lazyverbs::msg
