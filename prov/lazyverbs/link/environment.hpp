#pragma once

#include "completion/reporter.hpp"
#include "link/auth_key.hpp"
#include "link/channel.hpp"
#include "memory/pin_cache.hpp"

namespace lazyverbs {

// What an endpoint's links are built on.
struct LinkEnvironment {
  Executor executor;
  ProtectionDomain& protection_domain;
  PinCache& pins;
  // Its waiters wake for the link's traffic.
  Reporter& reporter;
  LinkEvents& events;
  bool automatic_progress;
  AuthKey key;
  std::optional<uint8_t> traffic_class;

  bool is_waited_for() const { return automatic_progress || reporter.can_be_waited_for(); }
};

}  // namespace lazyverbs
