// Ownership of rdma-core's objects.
#pragma once

#include <infiniband/verbs.h>

#include <memory>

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

// Logs why the kernel would not give `what`, and the limit to raise. `error` is an errno.
// The result is never -FI_EAGAIN, which would tell an application to spin.
int report_refusal(const char* device, const char* what, int error);

}  // namespace lazyverbs
