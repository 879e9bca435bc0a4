// How an application names device memory: in a region's attributes, and then by its descriptor.
#pragma once

#include <rdma/fi_domain.h>

#include <array>
#include <memory>
#include <span>

#include "util/bytes.hpp"
#include "util/result.hpp"
#include "verbs/device_memory.hpp"

namespace lazyverbs {

class Domain;

bool is_of_device_memory(const Domain& domain, const fi_mr_attr& attributes, uint64_t flags);

// Null for a region of no bytes. A failure is logged.
Result<std::shared_ptr<DeviceMemory>> describe_device_memory(Domain& domain,
                                                             const fi_mr_attr& attributes,
                                                             uint64_t flags);

// Opens the adapter, and gives the memory its registration. `access` is a set of ibv_access_flags.
// A failure is logged.
[[nodiscard]] int register_device_memory(Domain& domain, DeviceMemory& memory, unsigned access,
                                         uint64_t iova);

// MPICH passes a device region's descriptor itself in place of an array of one.
[[gnu::always_inline]] inline void* descriptor_at(void** descs, size_t index) {
  if (descs == nullptr) return nullptr;
  return is_device_address(static_cast<void*>(descs)) ? static_cast<void*>(descs) : descs[index];
}

// For parts that `buffer` has just taken: gives those in device memory the provider's addresses.
// The result is FI_HMEM if there are any. A failure is logged.
Result<uint64_t> take_device_parts(Domain& domain, IoVec& buffer, std::span<const iovec> parts,
                                   void** descs);

// For bytes that must be read before the call returns. If any are in device memory, the
// application's functions copy them all to `room`, which `buffer` then names. A failure is logged.
[[nodiscard]] int copy_to_host(Domain& domain, const char* purpose, IoVec& buffer,
                               MutableBytes room);

}  // namespace lazyverbs
