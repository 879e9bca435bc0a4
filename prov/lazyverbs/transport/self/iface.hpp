#pragma once

#include "transport/self/ep.hpp"

namespace lazyverbs::self {

// From an endpoint to itself. It needs no device, no connection and no polling.
class Iface final : public lazyverbs::Iface {
 public:
  static constexpr TransportId kId = FI_LAZYVERBS_LINK_SELF;

  explicit Iface(const IfaceParams& params) : lazyverbs::Iface(params) {}
  bool is_enabled() const override { return true; }
  int listen(const Address& local) override {
    name_ = local;
    return 0;
  }
  bool connect(Route& route, bool /*is_last*/) override {
    if (route.address == name_) route.ep = std::make_unique<Ep>(kId, params_, route, ep_);
    return route.address == name_;
  }
  bool has_deferred() const override { return ep_ != nullptr; }
  bool run_deferred() override { return ep_ != nullptr && ep_->deliver(); }

 private:
  Ep* ep_ = nullptr;
};

}  // namespace lazyverbs::self
