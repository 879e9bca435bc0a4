#pragma once

#include "cq/reporter.hpp"
#include "rdm/peer.hpp"

namespace lazyverbs {

// Tells the application how its sends, RMA and atomics have ended.
class TxReporter {
 public:
  explicit TxReporter(Reporter& bindings) : bindings_(bindings) {}
  Reporter& bindings() const { return bindings_; }

  // `flags` are the entry's, and FI_COMPLETION.
  Completion completion_for(void* context, uint64_t flags) const {
    if (bindings_.counts(flags)) return {context, flags | Completion::kTracked};
    return Completion::uncounted(context, flags);
  }
  void complete(Completion comp) const {
    bindings_.transmitted(comp.context, comp.unmarked_flags());
  }
  void fail(Peer& peer, Completion comp, int error, int device_status) const;
  // Gives up the peer's Ep. What it had sent may be lost too, and the application is told so.
  void abort_for_memory(Peer& peer) const noexcept;

 private:
  Reporter& bindings_;
};

}  // namespace lazyverbs
