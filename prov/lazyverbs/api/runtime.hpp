#pragma once

#include <memory>

#include "cm/rdmacm_connector.hpp"
#include "cm/tcp_connector.hpp"
#include "mr/mem_monitor.hpp"
#include "util/liveness_word.hpp"
#include "verbs/buffer_budget.hpp"
#include "verbs/device.hpp"

namespace lazyverbs {

// What all fabrics in a process share. It exists while any is open.
class Runtime : Immovable {
  struct Release {
    void operator()(Runtime* runtime) const;
  };

 public:
  using Ref = std::unique_ptr<Runtime, Release>;

  static Ref acquire();

  AsyncThread& async_thread() { return async_thread_; }
  DeviceTable& devices() { return devices_; }
  ConnectionList& connections() { return connections_; }
  RdmacmConnector& rdmacm() { return rdmacm_; }
  Connector& connector(Wireup wireup) {
    return wireup == Wireup::Tcp ? static_cast<Connector&>(tcp_) : rdmacm_;
  }
  MemMonitor& mem_monitor() { return mem_monitor_; }
  LivenessWord& liveness() { return liveness_; }
  BufferBudget& buffer_budget() { return buffer_budget_; }

 private:
  Runtime() = default;
  ~Runtime() {
    tcp_.linger();
    async_thread_.stop();
  }

  size_t references_ = 0;
  MemMonitor mem_monitor_;
  LivenessWord liveness_;
  BufferBudget buffer_budget_;
  AsyncThread async_thread_;
  DeviceTable devices_{async_thread_};
  ConnectionList connections_;
  RdmacmConnector rdmacm_{async_thread_, connections_};
  TcpConnector tcp_{async_thread_, connections_};
};

}  // namespace lazyverbs
