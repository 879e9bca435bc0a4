#pragma once

#include "cm/connection_manager.hpp"
#include "link/rc/admission.hpp"
#include "link/rc/handshake.hpp"
#include "link/rc/shared_queues.hpp"

namespace lazyverbs::rc {

// An endpoint as its channels see it: its identity, and what they share.
class Station : Immovable {
 public:
  Station(const LinkEnvironment& environment, ConnectionManager& manager);

  const LinkEnvironment& environment() const { return environment_; }
  ConnectionManager& manager() const { return manager_; }
  const Address& name() const { return name_; }
  void set_name(const Address& name) { name_ = name; }

  // Null until the first connection.
  SharedQueues* queues() const { return queues_.get(); }
  ibv_cq* cq() const { return cq_; }
  [[nodiscard]] int open_queues();

  Admission& admission() { return admission_; }

  Handshake next_request(uint64_t session);
  Handshake reply(uint64_t session) const;
  Handshake sign(const Handshake& handshake, const Address& peer) const {
    return environment_.key.sign(handshake, name_, peer);
  }
  void refuse(const QueueRef& request, Refusal refusal) const;

 private:
  ibv_cq* cq_ = nullptr;
  const LinkEnvironment& environment_;
  ConnectionManager& manager_;
  Address name_;
  uint64_t incarnation_;
  uint64_t attempts_ = 0;
  std::unique_ptr<SharedQueues> queues_;
  Admission admission_;
};

}  // namespace lazyverbs::rc
