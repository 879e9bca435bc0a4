#include "verbs/device.hpp"

namespace lazyverbs {

Result<Device::Lease> Device::lease(const Port& port) {
  const std::lock_guard guard(mutex_);
  if (!context_) {
    auto opened = Context::open(async_thread_, port);
    if (!opened) return opened.failure();
    context_ = opened.take();
  }
  ++leases_;
  return Lease(context_.get(), EndLease{this});
}

bool Device::is_open() {
  const std::lock_guard guard(mutex_);
  return context_ != nullptr;
}

void Device::end_lease() {
  const std::lock_guard guard(mutex_);
  if (--leases_ == 0) context_.reset();
}

Device& DeviceTable::device(DeviceId id) {
  const std::lock_guard guard(mutex_);
  return devices_.try_emplace(id, async_thread_).first->second;
}

size_t DeviceTable::open_contexts() {
  const std::lock_guard guard(mutex_);
  size_t count = 0;
  for (auto& [id, device] : devices_) count += device.is_open() ? 1 : 0;
  return count;
}

}  // namespace lazyverbs
