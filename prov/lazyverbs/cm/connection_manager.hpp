#pragma once

#include <rdma/rdma_cma.h>

#include <list>
#include <memory>
#include <mutex>

#include "cm/connection.hpp"
#include "cm/rdmacm_id.hpp"
#include "verbs/handles.hpp"

namespace lazyverbs {

// The process's librdmacm event channel: it makes connections, and takes their events to them.
class ConnectionManager : Immovable {
 public:
  // The kernel's default limit.
  static constexpr int kBacklog = 1024;

  explicit ConnectionManager(AsyncThread& async_thread) : async_thread_(async_thread) {}
  ~ConnectionManager();

  // An idle connection. This opens no device.
  Result<AllocRef> create(const Executor& executor, ConnectionOwner& owner,
                          rdma_port_space space = RDMA_PS_TCP);
  // A listener for `local`, on the wildcard address if it can be, since that opens no device.
  Result<AllocRef> listen(const Executor& executor, ConnectionOwner& owner, const Address& local,
                          int backlog, rdma_port_space space = RDMA_PS_TCP);

  ConnectionList& list() { return connections_; }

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
  ConnectionList connections_;
  ChannelState shared_;
  Owned<rdma_event_channel, rdma_destroy_event_channel> channel_;
  const std::shared_ptr<BiasedLock> dispatch_lock_ = std::make_shared<BiasedLock>();
  std::list<Event> events_;
  std::unique_ptr<Timer> next_turn_;
  std::unique_ptr<FdHandler> handler_;
};

// An address without a port gets one from FI_LAZYVERBS_PORT_RANGE, or else from the kernel.
[[nodiscard]] int bind_within_range(Connection& listener, const Address& address);

}  // namespace lazyverbs
