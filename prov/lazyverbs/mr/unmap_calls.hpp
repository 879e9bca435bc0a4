#pragma once

#include <functional>

#include "mr/address_range.hpp"

namespace lazyverbs {

// Gives `visit` the range of each system call in which a thread of this process now sleeps, and
// which takes pages away. False if it found none. It does not allocate.
bool for_each_unmap_call(const std::function<void(AddressRange)>& visit);

}  // namespace lazyverbs
