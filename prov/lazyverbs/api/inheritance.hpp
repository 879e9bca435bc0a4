// What a forked child finds of its parent's objects. It shares their descriptors and their queues
// in the device, and has none of the threads, so any use of them would harm the parent.
#pragma once

#include <rdma/fabric.h>

#include "util/immovable.hpp"

namespace lazyverbs {

// While it lives, a fork makes the child's copy of the fid refuse every call. Closing it succeeds.
class Inheritance : Immovable {
 public:
  explicit Inheritance(fid& object);
  ~Inheritance();

 private:
  size_t slot_;
};

}  // namespace lazyverbs
