#include "api/msg/direct_mr.hpp"
#include "api/device_region.hpp"

namespace lazyverbs {

unsigned DirectMr::device_access(uint64_t access, const PdRef& pd) {
  unsigned granted = remote_access(access);
  if ((access & FI_RECV) != 0) granted |= IBV_ACCESS_LOCAL_WRITE;
  if ((access & FI_READ) != 0) granted |= read_target_access(pd.port());
  // The device's atomics all read and write.
  if ((access & kRemoteAccess) == kRemoteAccess &&
      pd.context().limits().atomic_cap != IBV_ATOMIC_NONE) {
    granted |= IBV_ACCESS_REMOTE_ATOMIC;
  }
  return granted;
}

int DirectMr::enrol(std::span<const iovec> parts, uint64_t access, uint64_t /*requested_key*/) {
  const iovec range = parts.empty() ? iovec{} : parts.front();
  if (range.iov_len == 0) return 0;
  auto pd = domain_->protection().acquire();
  if (!pd) return pd.error();
  if (device_memory_) {
    if (const int error =
            register_device_memory(*domain_, *device_memory_, device_access(access, *pd), start_))
      return error;
    const Registration& whole = *device_memory_->registration;
    mem_desc = device_memory_->descriptor(whole->lkey);
    key = whole->rkey;
    return 0;
  }

  auto registration =
      register_memory(*pd, range.iov_base, range.iov_len, device_access(access, *pd));
  if (!registration)
    return report_refusal(pd->context().name(), "a region", -registration.error(), range.iov_len);
  registration_ = registration.take();
  mem_desc = reinterpret_cast<void*>(uintptr_t{registration_->lkey});
  key = registration_->rkey;
  return 0;
}

}  // namespace lazyverbs
