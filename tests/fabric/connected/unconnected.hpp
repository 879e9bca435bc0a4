#pragma once

#include "fabric/connected/region.hpp"

namespace connected {

// An enabled FI_EP_DGRAM or FI_EP_RDM endpoint, whose name may be in any format.
struct Unconnected {
  explicit Unconnected(const NodeOptions& options);
  Unconnected(const NodeOptions& options, Info chosen);

  [[nodiscard]] fid_ep* ep() const { return host.ep(); }
  [[nodiscard]] std::string name() const;
  fi_addr_t insert(const std::string& peer) { return host.insert(peer.data()); }

  Node host;

 private:
  void open();
};

}  // namespace connected
