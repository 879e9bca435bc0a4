#pragma once

#include <rdma/rdma_cma.h>

#include <list>
#include <memory>
#include <mutex>

#include "cm/connector.hpp"
#include "cm/rdmacm_id.hpp"
#include "verbs/handles.hpp"

namespace lazyverbs {

// The process's librdmacm event channel: it makes connections, and takes their events to them.
class RdmacmConnector final : public Connector {
 public:
  RdmacmConnector(AsyncThread& async_thread, ConnectionList& connections)
      : async_thread_(async_thread), connections_(connections) {}
  ~RdmacmConnector();

  Result<AllocRef> create(const Executor& executor, ConnectionOwner& owner) override {
    return create(executor, owner, RDMA_PS_TCP);
  }
  Result<AllocRef> listen(const Executor& executor, ConnectionOwner& owner, const Address& local,
                          int backlog) override {
    return listen(executor, owner, local, backlog, RDMA_PS_TCP);
  }
  void log_unanswered(const Port& port, const Address& local, const Address& remote,
                      int error) const override;

  Result<AllocRef> create(const Executor& executor, ConnectionOwner& owner, rdma_port_space space);
  // It is on the wildcard address if it can be, since that opens no device.
  Result<AllocRef> listen(const Executor& executor, ConnectionOwner& owner, const Address& local,
                          int backlog, rdma_port_space space);

 private:
  // One that has been taken from the kernel, and is still to be delivered.
  struct Event {
    QueueRef target;
    QueueRef request;
    std::optional<CmEvent> what;
    PrivateData data;
    Clock::time_point taken;
  };

  int open_channel();
  bool take_event();
  static bool try_to_deliver(Event& event);
  void dispatch();

  AsyncThread& async_thread_;
  ConnectionList& connections_;
  ChannelState shared_;
  Owned<rdma_event_channel, rdma_destroy_event_channel> channel_;
  const std::shared_ptr<BiasedLock> dispatch_lock_ = std::make_shared<BiasedLock>();
  std::list<Event> events_;
  std::unique_ptr<Timer> next_turn_;
  std::unique_ptr<FdHandler> handler_;
};

}  // namespace lazyverbs
