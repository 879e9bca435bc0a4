#include "api/waitable.hpp"

#include "util/log.hpp"

namespace lazyverbs {

int Waitable::open_waiter(Waiter& waiter, fi_wait_obj kind) {
  if (kind == FI_WAIT_NONE) return 0;
  if (kind == FI_WAIT_UNSPEC || kind == FI_WAIT_FD || kind == FI_WAIT_YIELD) return waiter.open();
  LV_WARN(CQ, "wait object %d is not offered; use FI_WAIT_FD, FI_WAIT_UNSPEC or FI_WAIT_NONE",
          kind);
  return -FI_ENOSYS;
}

int Waitable::describe_waiter(const Waiter& waiter, int command, void* argument) {
  if (command != FI_GETWAIT && command != FI_GETWAITOBJ) return -FI_ENOSYS;
  if (argument == nullptr) return -FI_EINVAL;
  if (command == FI_GETWAITOBJ) {
    *static_cast<fi_wait_obj*>(argument) = waiter.is_open() ? FI_WAIT_FD : FI_WAIT_NONE;
    return 0;
  }
  if (!waiter.is_open()) {
    refuse_to_wait();
    return -FI_ENODATA;
  }
  *static_cast<int*>(argument) = waiter.descriptor();
  return 0;
}

int Waitable::refuse_to_wait() {
  LV_WARN(CQ, "it was opened with FI_WAIT_NONE; give it FI_WAIT_FD or FI_WAIT_UNSPEC to wait");
  return -FI_ENOSYS;
}

}  // namespace lazyverbs
