#include "api/rdm/context_pair.hpp"

#include "api/wait_for.hpp"

namespace lazyverbs {

ContextPair::ContextPair(Domain& domain, const fi_info& info, std::shared_ptr<RdmListener> listener,
                         uint8_t index)
    : endpoint_(domain, info, std::move(listener), index, nullptr) {
  // Neither can fail. The queue so has room for the worker, and going back to it cannot fail
  // either.
  std::ignore = nobody_.bind(unread_, FI_TRANSMIT | FI_SELECTIVE_COMPLETION);
  std::ignore = endpoint_.reporter().rebind(FI_TRANSMIT, nobody_);
}

int ContextPair::rebind(uint64_t direction, const Reporter& bindings) {
  const int error = endpoint_.reporter().rebind(direction, bindings);
  if (error == 0) endpoint_.worker().on_rebound();
  return error;
}

int ContextPair::attach(uint64_t direction, const Reporter& bindings, uint64_t caps, SocketAv* av) {
  endpoint_.av_ = av;
  if (const int error = endpoint_.enable()) return error;
  if (direction == FI_RECV) endpoint_.direct_receives(caps);
  return rebind(direction, bindings);
}

void ContextPair::set_defaults(uint64_t direction, uint64_t op_flags, size_t min_multi_receive) {
  if (direction == FI_RECV) endpoint_.min_multi_receive_ = min_multi_receive;
  endpoint_.set_op_flags(direction, op_flags);
}

void ContextPair::detach(uint64_t direction) noexcept {
  BiasedLock& lock = endpoint_.lock();
  const bool was_flushed =
      direction == FI_RECV ||
      wait_for(lock, settings().connect_timeout, [this] { return endpoint_.worker().flush(); });
  if (!was_flushed) endpoint_.warn_of_untaken_messages();
  {
    const BiasedLock::Guard guard(lock);
    if (direction == FI_RECV) endpoint_.worker().receiver().withdraw_receives();
    rebind(direction, nobody_);
  }
  endpoint_.abandon(direction, was_flushed);
  const BiasedLock::Guard guard(lock);
  CqEntry entry;
  while (!unread_.empty() && (unread_.take_error() || unread_.read_staged(&entry, 1, nullptr) > 0))
    continue;
}

}  // namespace lazyverbs
