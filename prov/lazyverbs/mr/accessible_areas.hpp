#pragma once

#include <vector>

#include "mr/mem_monitor.hpp"
#include "mr/memory_map.hpp"

namespace lazyverbs {

// is_accessible(), without a system call for mappings of which the monitor would report a change.
class AccessibleAreas : Immovable {
 public:
  explicit AccessibleAreas(MemMonitor& monitor) : monitor_(monitor) {}

  bool allows(AddressRange range, bool for_writing) noexcept;

  // For what the monitor does not report, such as mprotect.
  void forget(AddressRange range);

 private:
  struct Known {
    MappedArea area;
    bool is_watched;
  };

  void forget_changed();
  void learn(uintptr_t address);

  MemMonitor& monitor_;
  uint64_t generation_ = 0;
  uint64_t position_ = 0;
  unsigned misses_ = 0;
  std::vector<Known> known_;
};

}  // namespace lazyverbs
