#include "api/msg/shared_receive_context.hpp"

#include "api/refusing_tables.hpp"

namespace lazyverbs {

SharedReceiveContext::SharedReceiveContext(Domain& domain, const fi_info& info, void* context)
    : DirectEndpoint(domain, info, context, FI_CLASS_SRX_CTX) {
  static constinit auto operations = make_cm_table([](fi_ops_cm& /*table*/) {});
  cm = &operations;
  install_message_calls();
}

int SharedReceiveContext::open(Domain& domain, const fi_rx_attr* attributes, fid_ep** result,
                               void* context) {
  fi_info info{};
  info.rx_attr = const_cast<fi_rx_attr*>(attributes);
  *result = new SharedReceiveContext(domain, info, context);
  return 0;
}

SharedReceiveContext::~SharedReceiveContext() {
  const BiasedLock::Guard guard(lock());
  receives_.reset();
}

Result<msg::Receives*> SharedReceiveContext::receives() {
  if (receives_) return receives_.get();
  auto pd = domain().protection().acquire();
  if (!pd) return pd.failure();
  const ibv_device_attr& limits = pd->context().limits();
  if (limits.max_srq <= 0) {
    LV_WARN(EP_CTRL, "%s has no shared receive queues; post receives to each endpoint",
            pd->context().name());
    return Failure{-FI_ENOSYS};
  }
  const auto deepest = static_cast<size_t>(std::min(limits.max_srq_wr, limits.max_cqe / 2));
  const bool has_headers = domain().has_datagram_addresses();
  auto fresh = std::make_unique<msg::Receives>(
      *pd, std::min(receive_depth(), deepest),
      std::min(static_cast<int>(IoVec::kMaxParts) + has_headers, limits.max_srq_sge));
  if (const int error = fresh->create_shared_queue()) return Failure{error};
  if (const int error = has_headers ? fresh->expect_datagrams() : 0) return Failure{error};
  receives_ = std::move(fresh);
  if (!has_headers) open_fast_receives(*receives_);
  return receives_.get();
}

int SharedReceiveContext::send(ibv_send_wr& /*request*/, const msg::Buffer& /*buffer*/,
                               fi_addr_t /*destination*/, Completion /*comp*/) {
  return report_unsupported();
}

int SharedReceiveContext::receive(const msg::Buffer& buffer, void* context, uint64_t flags) {
  auto queue = receives();
  return queue ? (*queue)->post(buffer, context, flags) : queue.error();
}

}  // namespace lazyverbs
