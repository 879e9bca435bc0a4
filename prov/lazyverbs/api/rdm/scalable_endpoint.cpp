#include "api/rdm/scalable_endpoint.hpp"

#include "api/info/hints.hpp"
#include "api/rdm/scalable_context.hpp"
#include "api/refusing_tables.hpp"

namespace lazyverbs {
namespace {

size_t contexts_for(size_t count) { return std::max<size_t>(count, 1); }

// What a context gets: the endpoint's attributes, with any caps and flags of its own.
template <class Attributes>
Attributes settle(const Attributes* of_endpoint, const Attributes* wanted) {
  Attributes actual = of_endpoint != nullptr ? *of_endpoint : Attributes{};
  if (wanted != nullptr && wanted->caps != 0) actual.caps = wanted->caps;
  if (wanted != nullptr && wanted->op_flags != 0) actual.op_flags = wanted->op_flags;
  return actual;
}

}  // namespace

ScalableEndpoint::ScalableEndpoint(Domain& domain, const fi_info& info, const Address& local,
                                   void* context)
    : Endpoint(domain, info, context, FI_CLASS_SEP),
      info_(copy_of(info)),
      transmit_contexts_(contexts_for(info.ep_attr->tx_ctx_cnt)),
      receive_contexts_(contexts_for(info.ep_attr->rx_ctx_cnt)),
      listener_(std::make_shared<RdmListener>(domain, local,
                                              std::max(transmit_contexts_, receive_contexts_))),
      slots_(std::max(transmit_contexts_, receive_contexts_)) {
  static auto endpoint_operations = [](fi_ops_ep table) {
    table.tx_ctx = Entry<&ScalableEndpoint::open_transmit_context>::call;
    table.rx_ctx = Entry<&ScalableEndpoint::open_receive_context>::call;
    return table;
  }(*ops);
  static constinit auto cm_operations = make_cm_table([](fi_ops_cm& table) {
    table.getname = Entry<&ScalableEndpoint::get_name>::call;
    table.setname = Entry<&ScalableEndpoint::set_name>::call;
  });
  ops = &endpoint_operations;
  cm = &cm_operations;
  refuse_data_calls(*this, Refusing::Unsupported);
}

int ScalableEndpoint::open(Domain& domain, const fi_info& info, fid_ep** result, void* context) {
  if (std::max(info.ep_attr->tx_ctx_cnt, info.ep_attr->rx_ctx_cnt) > kMaxContexts) {
    LV_WARN(EP_CTRL,
            "a scalable endpoint has no shared contexts, and at most %zu of each kind; correct "
            "tx_ctx_cnt and rx_ctx_cnt",
            kMaxContexts);
    return -FI_EINVAL;
  }
  auto local = RdmEndpoint::local_address_for(domain, info);
  if (!local) return local.error();
  *result = new ScalableEndpoint(domain, info, *local, context);
  return 0;
}

int ScalableEndpoint::bind_other(Object& other) {
  SocketAv* av = bound_av_;
  const int error = bind_one(other, av);
  bound_av_ = av;
  return error;
}

int ScalableEndpoint::on_enable() {
  if (av() != nullptr) return listener_->start().error();
  LV_WARN(EP_CTRL, "the endpoint has no address vector; bind one with fi_scalable_ep_bind");
  return -FI_ENOAV;
}

size_t* ScalableEndpoint::option(int name) {
  return name == FI_OPT_MIN_MULTI_RECV ? &min_multi_receive_ : nullptr;
}

int ScalableEndpoint::open_transmit_context(int index, fi_tx_attr* attributes, fid_ep** result,
                                            void* context) {
  if (const int error = check_context(FI_EP_RDM, attributes, nullptr, info_.get())) return error;
  fi_tx_attr actual = settle(info_->tx_attr, attributes);
  fi_info info = *info_;
  info.tx_attr = &actual;
  const int error = open_context(FI_TRANSMIT, index, info, result, context);
  if (error == 0 && attributes != nullptr) *attributes = actual;
  return error;
}

int ScalableEndpoint::open_receive_context(int index, fi_rx_attr* attributes, fid_ep** result,
                                           void* context) {
  if (const int error = check_context(FI_EP_RDM, nullptr, attributes, info_.get())) return error;
  fi_rx_attr actual = settle(info_->rx_attr, attributes);
  fi_info info = *info_;
  info.rx_attr = &actual;
  if (attributes != nullptr && attributes->caps != 0)
    info.caps = attributes->caps | (info.caps & FI_RMA_EVENT);
  const int error = open_context(FI_RECV, index, info, result, context);
  if (error == 0 && attributes != nullptr) *attributes = actual;
  return error;
}

int ScalableEndpoint::open_context(uint64_t direction, int index, const fi_info& info,
                                   fid_ep** result, void* context) {
  const DeferCancellation defer;
  const size_t count = direction == FI_TRANSMIT ? transmit_contexts_ : receive_contexts_;
  if (static_cast<size_t>(index) >= count || result == nullptr) {
    LV_WARN(EP_CTRL, "cannot open the context %d; give an index below %zu, and a place for it",
            index, count);
    return -FI_EINVAL;
  }
  const size_t min_multi_receive = [this] {
    const BiasedLock::Guard guard(lock());
    return min_multi_receive_;
  }();
  Slot& slot = slots_[static_cast<size_t>(index)];
  std::unique_ptr<Seat> seat;
  {
    const std::lock_guard guard(slot.mutex);
    if ((slot.taken & direction) != 0) {
      LV_WARN(EP_CTRL, "the context %d is open already; use that, or close it first", index);
      return -FI_EBUSY;
    }
    if (!slot.pair)
      slot.pair =
          std::make_unique<ContextPair>(domain(), *info_, listener_, static_cast<uint8_t>(index));
    seat = std::make_unique<Seat>(*this, slot, direction);
    slot.taken |= direction;
  }
  *result = new ScalableContext(std::move(seat), info, min_multi_receive, context);
  return 0;
}

int ScalableEndpoint::Seat::attach(const Reporter& bindings, uint64_t caps) {
  const int error = pair_.attach(direction_, bindings, caps, owner_->av());
  is_attached_ = error == 0;
  return error;
}

ScalableEndpoint::Seat::~Seat() {
  const std::lock_guard guard(slot_.mutex);
  slot_.taken &= ~direction_;
  if (slot_.taken == 0) {
    slot_.pair.reset();
  } else if (is_attached_) {
    pair_.detach(direction_);
  }
}

}  // namespace lazyverbs
