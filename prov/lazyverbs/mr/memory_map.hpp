// The process's mappings, as /proc/self/maps lists them.
#pragma once

#include <vector>

#include "mr/address_range.hpp"

namespace lazyverbs {

struct MappedArea {
  AddressRange range;
  // Private, and backed by no file. Only then can nobody else take its pages away.
  bool is_anonymous;
  bool is_readable;
  bool is_writable;
};

// Those that overlap `range`, in order. None if the list cannot be read.
std::vector<MappedArea> areas_over(AddressRange range);
bool is_mapped(AddressRange range);
// Whether the processor can now read all of it, or write it too, without a signal.
bool is_accessible(AddressRange range, bool for_writing);

}  // namespace lazyverbs
