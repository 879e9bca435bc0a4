#include "cm/connector.hpp"

#include "util/random.hpp"
#include "util/settings.hpp"

namespace lazyverbs {

// Processes that start together begin at different ports.
int bind_within_range(Connection& listener, const Address& address) {
  const std::optional<PortRange> range = settings().port_range;
  if (address.port() != 0 || !range) return listener.bind(address);
  const uint64_t start = random_word();
  for (unsigned i = 0; i < range->size(); ++i) {
    const int error = listener.bind(address.with_port(range->at(start + i)));
    if (error != -FI_EADDRINUSE && error != -FI_EADDRNOTAVAIL) return error;
  }
  LV_WARN(EP_CTRL, "all ports from %u to %u are taken; widen FI_LAZYVERBS_PORT_RANGE", range->first,
          range->last);
  return -FI_EADDRINUSE;
}

}  // namespace lazyverbs
