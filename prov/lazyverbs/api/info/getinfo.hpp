#pragma once

#include <rdma/fabric.h>

namespace lazyverbs {

// The provider's half of fi_getinfo. It opens no device.
int get_info(uint32_t version, const char* node, const char* service, uint64_t flags,
             const fi_info* hints, fi_info** result) noexcept;

}  // namespace lazyverbs
