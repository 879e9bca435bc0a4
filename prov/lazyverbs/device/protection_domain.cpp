#include "device/protection_domain.hpp"

namespace lazyverbs {

Result<PdRef> ProtectionDomain::acquire() {
  if (references_ == 0) {
    auto lease = device_.lease(port_);
    if (!lease) return lease.failure();
    pd_.reset(ibv_alloc_pd((*lease)->verbs()));
    if (!pd_) return Failure{report_refusal((*lease)->name(), "a protection domain", errno)};
    context_ = lease.take();
  }
  return Ref(this);
}

void ProtectionDomain::release() {
  if (--references_ != 0) return;
  pd_.reset();
  context_.reset();
}

}  // namespace lazyverbs
