#pragma once

#include "api/endpoint.hpp"
#include "rdm/shared_receives.hpp"

#include <rdma/fi_tagged.h>

namespace lazyverbs {

// fi_srx_context: receives that any of the RDM endpoints bound to it may fill.
class RdmSharedReceiveContext final : public Endpoint {
 public:
  static int open(Domain& domain, const fi_rx_attr* attributes, fid_ep** result, void* context);

  // It needs the lock.
  SharedReceives& receives() { return receives_; }

 private:
  RdmSharedReceiveContext(Domain& domain, const fi_info& info, void* context);

  static RdmSharedReceiveContext& of(fid_ep* ep) {
    return static_cast<RdmSharedReceiveContext&>(*ep);
  }

  int on_enable() override { return 0; }
  int cancel(void* context) override;
  size_t* option(int name) override;

  void install_receives();
  // Without `flags`, it takes the default ones.
  ssize_t receive(uint64_t kind, const fi_msg_tagged& message,
                  std::optional<uint64_t> flags) noexcept;

  SharedReceives receives_{reporter()};
};

}  // namespace lazyverbs
