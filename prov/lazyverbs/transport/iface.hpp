#pragma once

#include "cm/auth_key.hpp"
#include "cq/reporter.hpp"
#include "mr/mr_cache.hpp"
#include "transport/ep.hpp"

namespace lazyverbs {

// What an endpoint's transports are built on.
struct IfaceParams {
  Executor executor;
  ProtectionDomain& protection_domain;
  MrCache& mr_cache;
  // Its waiters wake for the transport's traffic.
  Reporter& reporter;
  IfaceEvents& events;
  bool automatic_progress;
  AuthKey key;
  std::optional<uint8_t> traffic_class;

  bool is_waited_for() const { return automatic_progress || reporter.can_be_waited_for(); }
};

}  // namespace lazyverbs
