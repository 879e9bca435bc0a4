#pragma once

#include "cm/connection.hpp"

namespace lazyverbs {

// A way to connect queue pairs. Its connections differ from another's only in their CmId. It is
// safe from any thread, and opens no device.
class Connector : Immovable {
 public:
  // The kernel's default limit.
  static constexpr int kBacklog = 1024;

  // An idle connection.
  virtual Result<AllocRef> create(const Executor& executor, ConnectionOwner& owner) = 0;
  // A failure is logged.
  virtual Result<AllocRef> listen(const Executor& executor, ConnectionOwner& owner,
                                  const Address& local, int backlog) = 0;
  // Logs why an RDM endpoint on this port got no answer from its peer, and what may help.
  virtual void log_unanswered(const Port& port, const Address& local, const Address& remote,
                              int error) const = 0;

 protected:
  ~Connector() = default;
};

// An address without a port gets one from FI_LAZYVERBS_PORT_RANGE, or else from the kernel.
[[nodiscard]] int bind_within_range(Connection& listener, const Address& address);

}  // namespace lazyverbs
