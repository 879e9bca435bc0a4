#pragma once

#include "api/rdm/rdm_endpoint.hpp"

namespace lazyverbs {

// Does the work of the transmit and the receive context that have one index in a scalable endpoint.
// It is an RDM endpoint that the application never sees, with the bindings and flags of both.
class ContextPair : Immovable {
 public:
  ContextPair(Domain& domain, const fi_info& info, std::shared_ptr<RdmListener> listener,
              uint8_t index);

  RdmEndpoint& endpoint() { return endpoint_; }

  // These three need the lock. `direction` is FI_TRANSMIT or FI_RECV.
  [[nodiscard]] int attach(uint64_t direction, const Reporter& bindings, uint64_t caps,
                           SocketAv* av);
  void set_defaults(uint64_t direction, uint64_t op_flags, size_t min_multi_receive);
  int cancel(void* context) { return endpoint_.cancel(context); }

  // For a context that closes before the other. Afterwards nothing touches its buffers, queues or
  // counters. It takes the lock.
  void detach(uint64_t direction) noexcept;

 private:
  int rebind(uint64_t direction, const Reporter& bindings);

  // Operations keep their wish for an entry, so those of a closed context need a queue.
  CompletionQueue unread_{sizeof(CqEntry)};
  Reporter nobody_;
  RdmEndpoint endpoint_;
};

}  // namespace lazyverbs
