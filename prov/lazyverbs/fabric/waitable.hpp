#pragma once

#include <rdma/fi_eq.h>

#include "completion/waiter.hpp"

namespace lazyverbs {

// A queue or a counter, as fi_trywait sees it.
class Waitable {
 public:
  // Zero if its descriptor will report the next event, and -FI_EAGAIN if there is one already.
  virtual int try_wait() = 0;

 protected:
  ~Waitable() = default;

  static int open_waiter(Waiter& waiter, fi_wait_obj kind);
  // Serves FI_GETWAIT and FI_GETWAITOBJ.
  static int describe_waiter(const Waiter& waiter, int command, void* argument);
  static int refuse_to_wait();
};

}  // namespace lazyverbs
