#include "api/rdm/rdm_listener.hpp"

#include "api/endpoint.hpp"
#include "util/name_hint.hpp"

namespace lazyverbs {

Result<Listeners*> RdmListener::start() {
  const std::lock_guard guard(mutex_);
  if (listeners_) return listeners_.get();
  Runtime& runtime = domain_.fabric().runtime();
  auto fresh = std::make_unique<Listeners>(ListenerParams{{runtime.async_thread()},
                                                          runtime.connector(domain_.port().wireup),
                                                          domain_.port().node_local,
                                                          may_share_memory_,
                                                          contexts_,
                                                          domain_.rails()});
  if (const int error = fresh->listen(local_)) return Failure{error};
  listeners_ = std::move(fresh);
  return listeners_.get();
}

int RdmListener::get_name(void* buffer, size_t* room) {
  const DeferCancellation defer;
  const std::lock_guard guard(mutex_);
  // The size is known before the port is.
  if (!listeners_ && *room >= local_.socket_size() && local_.port() == 0) return not_enabled<int>();
  const Address& name = listeners_ ? listeners_->name() : local_;
  const Rails* rails = domain_.rails();
  if (rails == nullptr) return give_name(name, buffer, room);
  const SocketAddress raw = name_with_hint(name, {rails->name_on(1, name)});
  return copy_out(&raw, name.socket_size(), buffer, room);
}

int RdmListener::set_name(const void* name, size_t size) {
  const DeferCancellation defer;
  const std::lock_guard guard(mutex_);
  if (listeners_) {
    LV_WARN(EP_CTRL, "the endpoint already has its name; set it before fi_enable");
    return -FI_EOPBADSTATE;
  }
  auto local = domain_.local_address(name, size);
  if (local) local_ = *local;
  return local.error();
}

int RdmListener::permit_shared_memory(bool is_permitted) {
  const std::lock_guard guard(mutex_);
  if (is_permitted == may_share_memory_) return 0;
  if (listeners_) {
    LV_WARN(EP_CTRL,
            "the endpoint has already chosen its transports; set the option before fi_enable");
    return -FI_EOPBADSTATE;
  }
  if (domain_.port().node_local) {
    LV_WARN(EP_CTRL,
            "shared memory is this domain's only transport; unset FI_LAZYVERBS_DEVICES to use a "
            "device");
    return -FI_EOPNOTSUPP;
  }
  may_share_memory_ = is_permitted;
  return 0;
}

}  // namespace lazyverbs
