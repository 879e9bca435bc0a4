#pragma once

#include <mutex>
#include <optional>

#include "api/domain.hpp"
#include "transport/all.hpp"

namespace lazyverbs {

// The name of an RDM endpoint, scalable or not, and the listeners that serve it. It is safe from
// any thread, and under a worker's lock.
class RdmListener : Immovable {
 public:
  RdmListener(Domain& domain, const Address& local, size_t contexts)
      : domain_(domain), contexts_(contexts), local_(local) {}

  // The first call that succeeds settles the name.
  Result<Listeners*> start();

  // These give a libfabric result.
  int get_name(void* buffer, size_t* room);
  int set_name(const void* name, size_t size);
  int permit_shared_memory(bool is_permitted);

 private:
  Domain& domain_;
  const size_t contexts_;
  std::mutex mutex_;
  Address local_;
  bool may_share_memory_ = true;
  std::unique_ptr<Listeners> listeners_;
};

}  // namespace lazyverbs
