#include "api/requests.hpp"

namespace lazyverbs {

fid* Requests::add(QueueRef request) {
  constexpr size_t kAnsweredBeforeReuse = 1024;
  constexpr size_t kMaxHandles = 65536;
  const std::lock_guard guard(mutex_);
  Handle* handle = nullptr;
  if (answered_.size() > kAnsweredBeforeReuse) {
    handle = answered_.front();
    answered_.pop_front();
  } else if (handles_.size() < kMaxHandles) {
    auto fresh = std::make_unique<Handle>(*this);
    handle = fresh.get();
    handles_.emplace(&handle->fid, std::move(fresh));
  } else {
    LV_WARN(EP_CTRL, "too many connection requests are unanswered; accept or reject each one");
    return nullptr;
  }
  handle->request = std::move(request);
  return &handle->fid;
}

int Requests::refuse_handle() {
  LV_WARN(EP_CTRL, "that is no open request of this fabric; accept or reject each just once");
  return -FI_EINVAL;
}

QueueRef Requests::take(const fid* handle) {
  const std::lock_guard guard(mutex_);
  const auto found = handles_.find(handle);
  if (found == handles_.end() || !found->second->request) return {};
  answered_.push_back(found->second.get());
  return std::move(found->second->request);
}

std::optional<Address> Requests::local_address(const fid* handle) {
  const std::lock_guard guard(mutex_);
  const auto found = handles_.find(handle);
  if (found == handles_.end() || !found->second->request) return std::nullopt;
  return found->second->request->local_address();
}

}  // namespace lazyverbs
