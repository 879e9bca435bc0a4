#pragma once

#include "api/domain.hpp"

namespace lazyverbs {

// A queue, a counter, an endpoint or a context: whatever takes data calls. Each begins with a lock
// of its own, and those that are bound to each other come to share one.
class alignas(kCacheLine) DataObject : Immovable {
 public:
  Domain& domain() const { return *domain_; }

  // For good. The caller holds neither lock.
  void share_lock_with(const DataObject& other) const {
    BiasedLock::merge(gate_.lock(), other.gate_.lock());
  }

 protected:
  DataObject(Domain& domain, BiasedLock::Callers callers)
      : gate_(std::make_shared<BiasedLock>(), callers), domain_(domain) {}
  ~DataObject() = default;

  BiasedLock::Gate& gate() { return gate_; }
  BiasedLock& lock() const { return *gate_.lock(); }
  Executor executor() const { return {domain_->fabric().runtime().async_thread(), gate_.lock()}; }

 private:
  BiasedLock::Gate gate_;
  Use<Domain> domain_;
};

}  // namespace lazyverbs
