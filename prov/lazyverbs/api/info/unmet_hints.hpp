#pragma once

#include <rdma/fabric.h>

#include <string>
#include <vector>

#include "util/immovable.hpp"

namespace lazyverbs {

// Why a query leaves something out. Only its outcome decides how much that matters.
class UnmetHints : Immovable {
 public:
  [[gnu::format(printf, 2, 3)]] void add(const char* format, ...);
  // They are warnings if a query that names lazyverbs gets nothing. Any other is asked of every
  // provider, and is none of our business.
  void log(const fi_info* hints, bool has_entries) const;
  void warn() const;

 private:
  std::vector<std::string> reasons_;
};

}  // namespace lazyverbs
