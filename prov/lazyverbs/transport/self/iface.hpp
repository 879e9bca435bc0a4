#pragma once

#include "transport/listener.hpp"
#include "transport/self/ep.hpp"

namespace lazyverbs::self {

class Listener final : public lazyverbs::Listener {
 public:
  explicit Listener(const ListenerParams& params) : lazyverbs::Listener(params) {}

  bool is_enabled() const override { return true; }
  int listen(const Address& local) override {
    name_ = local;
    return 0;
  }
};

// From a worker to itself. It needs no device, no connection and no polling.
class Iface final : public lazyverbs::Iface {
 public:
  using Listener = self::Listener;
  static constexpr TransportId kId = FI_LAZYVERBS_LINK_SELF;

  explicit Iface(const IfaceParams& params) : lazyverbs::Iface(params) {}

  void attach(Listener& /*listener*/, const Address& name) { name_ = name; }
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
