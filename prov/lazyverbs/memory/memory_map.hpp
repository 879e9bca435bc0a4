// The process's mappings, as /proc/self/maps lists them.
#pragma once

#include <vector>

#include "memory/address_range.hpp"

namespace lazyverbs {

struct MappedArea {
  AddressRange range;
  // Private, and backed by no file. Only then can nobody else take its pages away.
  bool is_anonymous;
};

// Those that overlap `range`, in order. None if the list cannot be read.
std::vector<MappedArea> areas_over(AddressRange range);

}  // namespace lazyverbs
