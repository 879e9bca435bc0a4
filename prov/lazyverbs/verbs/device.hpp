#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "verbs/context.hpp"

namespace lazyverbs {

// One adapter. Its context is open while anyone holds a lease.
class Device : Immovable {
  struct EndLease {
    Device* device;
    void operator()(Context* /*context*/) const { device->end_lease(); }
  };

 public:
  using Lease = std::unique_ptr<Context, EndLease>;

  explicit Device(AsyncThread& async_thread) : async_thread_(async_thread) {}

  // Callers that come together share one open. A failure changes nothing.
  Result<Lease> lease(const Port& port);
  bool is_open();

 private:
  void end_lease();

  AsyncThread& async_thread_;
  std::mutex mutex_;
  size_t leases_ = 0;
  std::unique_ptr<Context> context_;
};

class DeviceTable : Immovable {
 public:
  explicit DeviceTable(AsyncThread& async_thread) : async_thread_(async_thread) {}

  // Opens nothing. The device lasts as long as the table.
  Device& device(DeviceId id);
  size_t open_contexts();

 private:
  AsyncThread& async_thread_;
  std::mutex mutex_;
  std::map<DeviceId, Device> devices_;
};

}  // namespace lazyverbs
