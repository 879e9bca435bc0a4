#pragma once

#include "cm/connector.hpp"
#include "cm/tcp_id.hpp"

namespace lazyverbs {

// Connects queue pairs over TCP on any IP interface. It needs no address on the RDMA port, and
// nothing of librdmacm or of the subnet administrator.
class TcpConnector final : public Connector {
 public:
  TcpConnector(AsyncThread& async_thread, ConnectionList& connections)
      : shared_{async_thread, connections} {}

  Result<AllocRef> create(const Executor& executor, ConnectionOwner& owner) override;
  Result<AllocRef> listen(const Executor& executor, ConnectionOwner& owner, const Address& local,
                          int backlog) override;
  void log_unanswered(const Port& port, const Address& local, const Address& remote,
                      int error) const override;

  // Call it before the async thread stops, so that peers hear of the last disconnects.
  void linger() const { shared_.notifier.linger(); }

 private:
  TcpState shared_;
};

}  // namespace lazyverbs
