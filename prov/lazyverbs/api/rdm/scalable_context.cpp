#include "api/rdm/scalable_context.hpp"

#include "api/refusing_tables.hpp"

namespace lazyverbs {

template <auto Table, auto Slot, class R, class... Args>
R ScalableContext::forwarded(fid_ep* ep, Args... arguments) {
  fid_ep* target = static_cast<ScalableContext&>(*ep).target_;
  return (target->*Table->*Slot)(target, arguments...);
}

template <auto Table, auto... Slots, class Calls>
constexpr void ScalableContext::forward(Calls& table) {
  ((table.*Slots = forwarded<Table, Slots>), ...);
}

ScalableContext::ScalableContext(std::unique_ptr<ScalableEndpoint::Seat> seat, const fi_info& info,
                                 size_t min_multi_receive, void* context)
    : Endpoint(seat->owner().domain(), info, context,
               seat->direction() == FI_TRANSMIT ? FI_CLASS_TX_CTX : FI_CLASS_RX_CTX),
      target_(&seat->pair().endpoint()),
      min_multi_receive_(min_multi_receive),
      seat_(std::move(seat)) {
  static constinit auto operations = make_cm_table(
      [](fi_ops_cm& table) { table.getname = Entry<&ScalableContext::get_name>::call; });
  // Programs ask which atomics are valid before they enable.
  static auto only_queries = [](fi_ops_atomic table) {
    using T = fi_ops_atomic;
    forward<&fid_ep::atomic, &T::writevalid, &T::readwritevalid, &T::compwritevalid>(table);
    return table;
  }(*atomic);
  cm = &operations;
  atomic = &only_queries;
  share_lock_with(seat_->pair().endpoint());
}

int ScalableContext::bind_other(Object& other) {
  if (&other == seat_->owner().av()) return 0;
  LV_WARN(EP_CTRL,
          "a context takes queues and counters; bind the address vector to its scalable endpoint");
  return -FI_EINVAL;
}

int ScalableContext::on_enable() {
  if (const int error = seat_->attach(reporter(), caps())) return error;
  refuse_data_calls(*this, Refusing::Unsupported);
  transmits() ? install_transmit_calls() : install_receive_calls();
  return 0;
}

void ScalableContext::on_flags_changed() {
  seat_->pair().set_defaults(seat_->direction(),
                             transmits() ? transmit_op_flags() : receive_op_flags(),
                             min_multi_receive_);
}

size_t* ScalableContext::option(int name) {
  return name == FI_OPT_MIN_MULTI_RECV && !transmits() ? &min_multi_receive_ : nullptr;
}

void ScalableContext::install_transmit_calls() {
  const auto with_sends = []<auto Table, class T>(T t) {
    forward<Table, &T::send, &T::sendv, &T::sendmsg, &T::inject, &T::senddata, &T::injectdata>(t);
    return t;
  };
  static auto untagged_calls = with_sends.operator()<&fid_ep::msg>(*msg);
  static auto tagged_calls = with_sends.operator()<&fid_ep::tagged>(*tagged);
  static constinit auto rma_calls = make_table<fi_ops_rma>([]<class T>(T& t) {
    forward<&fid_ep::rma, &T::read, &T::readv, &T::readmsg, &T::write, &T::writev, &T::writemsg,
            &T::inject, &T::writedata, &T::injectdata>(t);
  });
  static constinit auto atomic_calls = make_table<fi_ops_atomic>([]<class T>(T& t) {
    forward<&fid_ep::atomic, &T::write, &T::writev, &T::writemsg, &T::inject, &T::readwrite,
            &T::readwritev, &T::readwritemsg, &T::compwrite, &T::compwritev, &T::compwritemsg,
            &T::writevalid, &T::readwritevalid, &T::compwritevalid>(t);
  });
  msg = &untagged_calls;
  tagged = &tagged_calls;
  rma = &rma_calls;
  atomic = &atomic_calls;
}

void ScalableContext::install_receive_calls() {
  const auto with_receives = []<auto Table, class T>(T t) {
    forward<Table, &T::recv, &T::recvv, &T::recvmsg>(t);
    return t;
  };
  static auto untagged_calls = with_receives.operator()<&fid_ep::msg>(*msg);
  static auto tagged_calls = with_receives.operator()<&fid_ep::tagged>(*tagged);
  msg = &untagged_calls;
  tagged = &tagged_calls;
}

}  // namespace lazyverbs
