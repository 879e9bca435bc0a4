#include "device/device.hpp"

namespace lazyverbs {

Result<Device::Lease> Device::lease(const Port& port) {
  const std::lock_guard lock(mutex_);
  if (!context_) {
    auto opened = Context::open(reactor_, port);
    if (!opened) return opened.failure();
    context_ = opened.take();
  }
  ++leases_;
  return Lease(context_.get(), EndLease{this});
}

void Device::end_lease() {
  const std::lock_guard lock(mutex_);
  if (--leases_ == 0) context_.reset();
}

Device& DeviceTable::device(uint64_t guid) {
  const std::lock_guard lock(mutex_);
  return devices_.try_emplace(guid, reactor_).first->second;
}

}  // namespace lazyverbs
