#pragma once

#include "fabric/connected/region.hpp"

namespace connected {

// An enabled FI_EP_DGRAM or FI_EP_RDM endpoint, with a host and an AV of its own.
struct Unconnected {
  explicit Unconnected(const HostOptions& options);
  Unconnected(const HostOptions& options, Info chosen);

  [[nodiscard]] fid_ep* ep() const { return endpoint.get(); }
  [[nodiscard]] std::string name() const;
  fi_addr_t insert(const std::string& peer);

  Host host;
  Owned<fid_av> av;
  Owned<fid_ep> endpoint;

 private:
  void open();
};

}  // namespace connected
