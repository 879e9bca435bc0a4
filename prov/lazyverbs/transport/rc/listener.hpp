#pragma once

#include "transport/listener.hpp"
#include "transport/rc/handshake.hpp"

namespace lazyverbs::rc {

// A request of this wire version.
struct ConnRequest {
  QueueRef connection;
  Handshake handshake;
  Address peer;
  // When it left the kernel.
  Clock::time_point arrived;
};

class Listener final : public lazyverbs::Listener, ConnectionOwner {
 public:
  explicit Listener(const ListenerParams& params)
      : lazyverbs::Listener(params), inboxes_(params.contexts) {}

  bool is_enabled() const override { return !params_.is_node_local; }
  int listen(const Address& local) override;

  Inboxes<ConnRequest>& inboxes() { return inboxes_; }

 private:
  void on_request(QueueRef connection) override;
  void on_ended(int error, Bytes data) override;

  int listen_on_rails();
  Address sender_of(const Connection& request, const Handshake& handshake) const;

  Inboxes<ConnRequest> inboxes_;
  AllocRef listener_;
  // Where that one does not serve them.
  std::vector<AllocRef> of_rails_;
};

}  // namespace lazyverbs::rc
