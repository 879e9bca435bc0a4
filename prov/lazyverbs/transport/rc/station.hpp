#pragma once

#include "cm/connection_manager.hpp"
#include "transport/rc/conn_cache.hpp"
#include "transport/rc/handshake.hpp"
#include "transport/rc/shared_queues.hpp"

namespace lazyverbs::rc {

// An endpoint as its Eps see it: its identity, and what they share.
class Station : Immovable {
 public:
  Station(const IfaceParams& params, ConnectionManager& manager);

  const IfaceParams& params() const { return params_; }
  ConnectionManager& manager() const { return manager_; }
  const Address& name() const { return name_; }
  void set_name(const Address& name) { name_ = name; }

  // Null until the first connection.
  SharedQueues* queues() const { return queues_.get(); }
  ibv_cq* cq() const { return cq_; }
  [[nodiscard]] int open_queues();

  ConnCache& conn_cache() { return conn_cache_; }

  Handshake next_request(uint64_t session);
  Handshake reply(uint64_t session) const;
  Handshake sign(const Handshake& handshake, const Address& peer) const {
    return params_.key.sign(handshake, name_, peer);
  }
  void refuse(const QueueRef& request, Refusal refusal) const;

 private:
  ibv_cq* cq_ = nullptr;
  const IfaceParams& params_;
  ConnectionManager& manager_;
  Address name_;
  uint64_t incarnation_;
  uint64_t attempts_ = 0;
  std::unique_ptr<SharedQueues> queues_;
  ConnCache conn_cache_;
};

}  // namespace lazyverbs::rc
