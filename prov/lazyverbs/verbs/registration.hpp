#pragma once

#include "util/cancellation.hpp"
#include "util/limits.hpp"
#include "util/settings.hpp"
#include "verbs/device_memory.hpp"
#include "verbs/protection_domain.hpp"

#include <memory>
#include <optional>

namespace lazyverbs {

class Replicas;

// A region in the adapter. Host memory is counted among its domain's pinned bytes.
class Registration {
 public:
  Registration() = default;
  Registration(const PdRef& pd, ibv_mr* region, const void* base, uint64_t iova)
      : region_(pd, region),
        to_iova_(iova - reinterpret_cast<uintptr_t>(base)),
        pinned_(is_device_address(base) ? 0 : static_cast<ssize_t>(region->length)) {
    pd.note_pinned(pinned_);
  }
  Registration(Registration&&) noexcept = default;
  Registration& operator=(Registration&& other) noexcept {
    const Registration old(std::move(*this));
    region_ = std::move(other.region_);
    to_iova_ = other.to_iova_;
    pinned_ = other.pinned_;
    replicas_ = std::move(other.replicas_);
    return *this;
  }
  ~Registration() {
    if (region_) region_.pd().note_pinned(-pinned_);
  }

  explicit operator bool() const { return static_cast<bool>(region_); }
  const ibv_mr* get() const { return region_.get(); }
  const ibv_mr* operator->() const { return region_.get(); }
  // What the adapter calls one of its bytes.
  uint64_t iova_of(const void* byte) const { return reinterpret_cast<uintptr_t>(byte) + to_iova_; }

  // Null unless its domain has further rails.
  Replicas* replicas() const { return replicas_.get(); }
  void attach(std::shared_ptr<Replicas> replicas) { replicas_ = std::move(replicas); }

 private:
  PdObject<ibv_mr, ibv_dereg_mr> region_;
  uint64_t to_iova_ = 0;
  ssize_t pinned_ = 0;
  // They end first, while the rkey that names them is still ours.
  std::shared_ptr<Replicas> replicas_;
};

// The device's flags for FI_REMOTE_READ and FI_REMOTE_WRITE.
inline unsigned remote_access(uint64_t access) {
  return ((access & FI_REMOTE_READ) != 0 ? IBV_ACCESS_REMOTE_READ : 0) |
         ((access & FI_REMOTE_WRITE) != 0 ? IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE : 0);
}

// The access that lets the device put the response to one of our reads into a buffer.
inline unsigned read_target_access(const Port& port) {
  // iWARP delivers that response as a remote write.
  return IBV_ACCESS_LOCAL_WRITE | (port.iwarp ? IBV_ACCESS_REMOTE_WRITE : 0);
}

// For memory that nobody looks at before a completion, and so never for the target of RMA. Some
// hosts need it for full bandwidth. libibverbs drops the flag where the kernel does not know it.
inline unsigned relaxed_ordering() {
  return settings().relaxed_ordering ? IBV_ACCESS_RELAXED_ORDERING : 0;
}

inline size_t lockable_memory() { return soft_limit(RLIMIT_MEMLOCK); }

// `access` is a set of ibv_access_flags. The error is -errno, and is not logged: callers that can
// do without a registration should stay quiet. With `iova`, the adapter knows the first byte by
// that address.
inline Result<Registration> register_memory(const PdRef& pd, const void* base, size_t size,
                                            unsigned access, std::optional<uint64_t> iova = {}) {
  const DeferCancellation defer;
  constexpr int kMostTries = 4;
  const uint64_t first = iova.value_or(reinterpret_cast<uintptr_t>(base));
  for (int tries = 1;; ++tries) {
    const size_t pinned_before = pd.pinned_bytes();
    ibv_mr* region = is_device_address(base)
                         ? DeviceMemory::reg(pd.get(), base, size, first, access)
                         : ibv_reg_mr_iova2(pd.get(), const_cast<void*>(base), size, first, access);
    if (region != nullptr) return Registration(pd, region, base, first);
    const int error = last_error();
    if (error == -EFAULT || tries == kMostTries || (is_device_address(base) && error != -ENOMEM))
      return Failure{error};
    // Another worker may have been quicker to make room.
    if (!pd.release_spare_regions() && pd.pinned_bytes() == pinned_before) return Failure{error};
  }
}

}  // namespace lazyverbs
