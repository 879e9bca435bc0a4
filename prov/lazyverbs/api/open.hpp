#pragma once

#include <rdma/fabric.h>

namespace lazyverbs {

// The provider's half of fi_fabric.
int open_fabric(fi_fabric_attr* attributes, fid_fabric** result, void* context) noexcept;

}  // namespace lazyverbs
