#include "api/endpoint.hpp"

#include <cinttypes>

#include "api/api_2.hpp"
#include "api/cntr.hpp"
#include "api/cq.hpp"
#include "api/info/traffic_class.hpp"
#include "api/refusing_tables.hpp"
#include "api/shared_transmit_context.hpp"

namespace lazyverbs {
namespace {

constexpr uint64_t kTransmitting = FI_SEND | FI_READ | FI_WRITE;

// An info that was not made by fi_getinfo may name no direction.
uint64_t with_directions(uint64_t caps) {
  const uint64_t any = kTransmitting | FI_RECV | FI_REMOTE_READ | FI_REMOTE_WRITE;
  return (caps & any) != 0 ? caps : caps | FI_SEND | FI_RECV;
}

int refuse_foreign() {
  LV_WARN(EP_CTRL, "that object cannot be bound to this endpoint; open it in the same domain");
  return -FI_EINVAL;
}

}  // namespace

Endpoint::Endpoint(Domain& domain, const fi_info& info, void* context, size_t fclass,
                   std::optional<BiasedLock::Callers> callers)
    : ObjectWith(fclass, context),
      DataObject(domain, callers.value_or(domain.callers())),
      caps_(with_directions(info.caps)),
      traffic_class_(traffic_class_for(
          info.tx_attr != nullptr && info.tx_attr->tclass != FI_TC_UNSPEC ? info.tx_attr->tclass
                                                                          : domain.tclass())),
      transmit_op_flags_(info.tx_attr != nullptr ? info.tx_attr->op_flags : 0),
      receive_op_flags_(info.rx_attr != nullptr ? info.rx_attr->op_flags : 0) {
  static constinit auto operations = make_table<fi_ops_ep>([](fi_ops_ep& table) {
    table.cancel = Entry<&Endpoint::cancel_entry>::call;
    table.getopt = Entry<&Endpoint::get_option>::call;
    table.setopt = Entry<&Endpoint::set_option>::call;
    table.tx_ctx = unsupported;
    table.rx_ctx = unsupported;
    table.rx_size_left = table.tx_size_left = unsupported;
  });
  ops = &operations;
  refuse_data_calls(*this, Refusing::NotEnabled);
}

int Endpoint::bind(::fid* other, uint64_t flags) {
  Object* object = as<Object>(other);
  if (object == nullptr) return refuse_foreign();
  if (const auto* partner = dynamic_cast<DataObject*>(object)) {
    if (&partner->domain() != &domain()) return refuse_foreign();
    if (fid.fclass == FI_CLASS_SEP) {
      LV_WARN(EP_CTRL, "a scalable endpoint has no queues of its own; bind that to its contexts");
      return -FI_EINVAL;
    }
    share_lock_with(*partner);
  }
  const BiasedLock::Guard guard(lock());
  if (enabled_) {
    LV_WARN(EP_CTRL, "the endpoint is already enabled; bind everything before fi_enable");
    return -FI_EOPBADSTATE;
  }
  bound_.reserve(bound_.size() + 1);
  if (const int error = bind_object(*object, flags)) return error;
  bound_.emplace_back(*object);
  return 0;
}

int Endpoint::bind_object(Object& other, uint64_t flags) {
  if (auto* queue = dynamic_cast<Cq*>(&other)) return reporter_.bind(queue->queue(), flags);
  if (auto* shared = dynamic_cast<SharedTransmitContext*>(&other))
    return bind_transmit_context(*shared);
  if (auto* counter = dynamic_cast<Cntr*>(&other)) {
    if ((flags & (FI_REMOTE_READ | FI_REMOTE_WRITE)) != 0 && (caps_ & FI_RMA_EVENT) == 0) {
      LV_WARN(EP_CTRL, "the endpoint counts no accesses by peers; add FI_RMA_EVENT to its caps");
      return -FI_EBADFLAGS;
    }
    return reporter_.bind(counter->counter(), flags);
  }
  auto* events = dynamic_cast<Eq*>(&other);
  if (events == nullptr) return bind_other(other);
  if (event_queue_) {
    LV_WARN(EP_CTRL, "the endpoint already has an event queue; bind only one");
    return -FI_EINVAL;
  }
  event_queue_ = Use(*events);
  return 0;
}

int Endpoint::bind_transmit_context(const SharedTransmitContext& shared) {
  if (&shared.domain() != &domain()) return refuse_foreign();
  if (fid.fclass != FI_CLASS_EP || std::exchange(has_shared_transmit_context_, true)) {
    LV_WARN(EP_CTRL,
            "cannot bind that shared transmit context; give one to each ordinary endpoint");
    return -FI_EINVAL;
  }
  transmit_op_flags_ |= shared.completion_levels();
  return 0;
}

int Endpoint::bind_other(Object& /*other*/) { return refuse_foreign(); }

int Endpoint::enable() {
  if (enabled_) return 0;
  // Open MPI enables receive contexts that have no queue, and serve only RMA.
  const bool is_ordinary = fid.fclass == FI_CLASS_EP;
  const bool transmits =
      (is_ordinary || fid.fclass == FI_CLASS_TX_CTX) && (caps_ & kTransmitting) != 0;
  const bool receives = is_ordinary && (caps_ & FI_RECV) != 0;
  if ((transmits && reporter_.transmit_queue() == nullptr && !reporter_.counts(kTransmitting)) ||
      (receives && reporter_.receive_queue() == nullptr && !reporter_.counts(FI_RECV))) {
    LV_WARN(EP_CTRL, "a direction of the endpoint has no completion queue; bind one for each");
    return -FI_ENOCQ;
  }
  if (const uint64_t unkept = transmit_op_flags_ & unkept_flags()) return refuse_flags(unkept);
  if (const int error = on_enable()) return error;
  enabled_ = true;
  transmit_flags_ = for_transmit(transmit_op_flags_);
  set_op_flags(FI_RECV, receive_op_flags_);
  return 0;
}

// Calls in the other direction may be reading their own flags.
void Endpoint::set_op_flags(uint64_t direction, uint64_t flags) {
  if (direction == FI_TRANSMIT) {
    transmit_op_flags_ = flags;
    transmit_flags_ = for_transmit(flags);
  } else {
    receive_op_flags_ = flags;
    receive_flags_ = for_receive(flags);
  }
  if (enabled_) on_flags_changed();
}

int Endpoint::control(int command, void* argument) {
  const BiasedLock::Guard guard(lock());
  if (command == FI_ENABLE) return enable();
  if (command != FI_GETOPSFLAG && command != FI_SETOPSFLAG) return -FI_ENOSYS;
  if (argument == nullptr) return -FI_EINVAL;
  return exchange_flags(command == FI_SETOPSFLAG, *static_cast<uint64_t*>(argument));
}

int Endpoint::exchange_flags(bool is_setting, uint64_t& flags) {
  const uint64_t direction = flags & (FI_TRANSMIT | FI_RECV);
  if (direction != FI_TRANSMIT && direction != FI_RECV) {
    LV_WARN(EP_CTRL, "default flags are for one direction; give either FI_TRANSMIT or FI_RECV");
    return -FI_EINVAL;
  }

  if (is_setting) {
    if (direction == FI_TRANSMIT && (flags & unkept_flags()) != 0)
      return refuse_flags(flags & unkept_flags());
    set_op_flags(direction, flags & ~direction);
  } else {
    flags = direction == FI_TRANSMIT ? transmit_op_flags_ : receive_op_flags_;
  }
  return 0;
}

int Endpoint::cancel(void* /*context*/) { return report_unsupported(); }

ssize_t Endpoint::cancel_entry(void* context) {
  // It acts on operations, so the threading model covers it as it does their posting.
  const BiasedLock::FastGuard guard(gate());
  return cancel(context);
}

size_t* Endpoint::option(int /*name*/) { return nullptr; }

int Endpoint::get_option(int level, int name, void* value, size_t* room) {
  const BiasedLock::Guard guard(lock());
  if (level != FI_OPT_ENDPOINT) return -FI_ENOPROTOOPT;
  if (name == FI_OPT_FI_HMEM_P2P)
    return copy_out(&peer_to_peer_, sizeof peer_to_peer_, value, room);
  if (name == kCudaApiPermitted)
    return copy_out(&is_cuda_api_permitted_, sizeof(bool), value, room);
  const size_t* stored = option(name);
  return stored != nullptr ? copy_out(stored, sizeof *stored, value, room) : -FI_ENOPROTOOPT;
}

int Endpoint::set_option(int level, int name, const void* value, size_t size) {
  const BiasedLock::Guard guard(lock());
  if (level != FI_OPT_ENDPOINT) return -FI_ENOPROTOOPT;
  const auto refuse_length = [](const char* type) {
    LV_WARN(EP_CTRL, "that option is %s; give its size as the length", type);
    return -FI_EINVAL;
  };

  if (name == kSharedMemoryPermitted || name == kCudaApiPermitted) {
    if (size != sizeof(bool)) return refuse_length("a bool");
    const bool is_permitted = *static_cast<const uint8_t*>(value) != 0;
    if (name == kSharedMemoryPermitted) return permit_shared_memory(is_permitted);
    is_cuda_api_permitted_ = is_permitted;
    return 0;
  }
  if (name == FI_OPT_FI_HMEM_P2P)
    return size == sizeof(int) ? set_peer_to_peer(*static_cast<const int*>(value))
                               : refuse_length("an int");

  size_t* stored = name != FI_OPT_CM_DATA_SIZE ? option(name) : nullptr;
  if (stored == nullptr) return -FI_ENOPROTOOPT;
  if (size != sizeof *stored) return refuse_length("a size_t");
  std::memcpy(stored, value, size);
  if (enabled_) on_flags_changed();
  return 0;
}

int Endpoint::set_peer_to_peer(int mode) {
  if (mode < FI_HMEM_P2P_ENABLED || mode > FI_HMEM_P2P_DISABLED) {
    LV_WARN(EP_CTRL, "there is no such mode as %d; give one of FI_HMEM_P2P_*", mode);
    return -FI_EINVAL;
  }
  const bool has_adapter = !domain().port().node_local;
  if (mode == (has_adapter ? FI_HMEM_P2P_DISABLED : FI_HMEM_P2P_REQUIRED)) {
    LV_WARN(
        EP_CTRL, "%s; leave FI_OPT_FI_HMEM_P2P at FI_HMEM_P2P_ENABLED",
        has_adapter ? "only the adapter reaches device memory here" : "this domain has no adapter");
    return -FI_EOPNOTSUPP;
  }
  peer_to_peer_ = mode;
  return 0;
}

int refuse_flags(uint64_t flags) {
  LV_WARN(EP_DATA, "this call does not take the flags %#" PRIx64 "; see its manual page", flags);
  return -FI_EBADFLAGS;
}

int refuse_parts(size_t count, size_t limit) {
  LV_WARN(EP_DATA, "a buffer of %zu parts is not allowed; give at most %zu, with true lengths",
          count, limit);
  return -FI_EINVAL;
}

int refuse_size(const char* limit_name, size_t size, size_t limit) {
  LV_WARN(EP_DATA, "%zu is more than %s; give at most %zu", size, limit_name, limit);
  return -FI_EMSGSIZE;
}

int refuse_own_receive() {
  LV_WARN(EP_DATA, "this endpoint has a shared receive context; post receives to that");
  return -FI_EOPBADSTATE;
}

int give_name(const Address& name, void* buffer, size_t* room) {
  const SocketAddress address = name.socket_address();
  return copy_out(&address, name.socket_size(), buffer, room);
}

}  // namespace lazyverbs
