#pragma once

#include <rdma/fi_eq.h>

#include <memory>

#include "cq/waiter.hpp"

namespace lazyverbs {

// A queue or a counter, as fi_trywait and fi_poll see it.
class Waitable {
 public:
  // Zero if its descriptor will report the next event, and -FI_EAGAIN if there is one already.
  virtual int try_wait() = 0;
  // For a poll set: makes progress, and says whether there is something to read.
  virtual bool has_events() = 0;
  // A program may close a member before its poll set.
  std::weak_ptr<Waitable> while_open() {
    if (!alive_) alive_.reset(this, [](Waitable*) {});
    return alive_;
  }

 protected:
  ~Waitable() = default;

  static int open_waiter(Waiter& waiter, fi_wait_obj kind);
  // Serves FI_GETWAIT and FI_GETWAITOBJ.
  static int describe_waiter(const Waiter& waiter, int command, void* argument);
  static int refuse_to_wait();

 private:
  std::shared_ptr<Waitable> alive_;
};

}  // namespace lazyverbs
