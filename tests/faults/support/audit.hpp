#pragma once

#include "faults/support/scale.hpp"
#include "support/kernel_counts.hpp"

namespace faults {

// Finds what the provider has left behind. Make it before opening anything, and ask when all is
// closed.
class Audit {
 public:
  Audit();

  // Verbs objects, ids and heap blocks by the wrapper's ledger; descriptors and pinned bytes.
  void expect_nothing_held(Where where = Where::current()) const;

  // The same, and that no thread is left and the kernel holds nothing. This takes a second.
  void expect_no_trace(Where where = Where::current()) const;

 private:
  size_t descriptors_;
  size_t threads_;
};

// Leaves out the two that librdmacm keeps for each context.
size_t open_descriptors();

}  // namespace faults
