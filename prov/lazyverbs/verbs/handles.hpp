// Ownership of rdma-core's objects.
#pragma once

#include <infiniband/verbs.h>

#include <memory>
#include "util/limits.hpp"

namespace lazyverbs {

template <auto Destroy>
struct DestroyWith {
  template <class T>
  void operator()(T* object) const {
    Destroy(object);
  }
};

template <class T, auto Destroy>
using Owned = std::unique_ptr<T, DestroyWith<Destroy>>;

using DeviceList = Owned<ibv_device*, ibv_free_device_list>;

// The most that an adapter's driver pins for one of our queues.
inline constexpr size_t kPinnedByQueue = size_t{4} << 20;

// `error` is an errno, from a call that would have pinned so many bytes.
Remedy remedy_for_device(const char* device, int error, size_t pinned) noexcept;
// Logs why the kernel would not give `what`, and the limit to raise. The result is never
// -FI_EAGAIN, which would tell an application to spin.
int report_refusal(const char* device, const char* what, int error, size_t pinned = kPinnedByQueue);

}  // namespace lazyverbs
