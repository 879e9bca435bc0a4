#pragma once

#include "api/msg/direct_endpoint.hpp"

namespace lazyverbs {

// fi_srx_context: receives that any of the MSG or DGRAM endpoints bound to it may fill.
class SharedReceiveContext final : public DirectEndpoint {
 public:
  static int open(Domain& domain, const fi_rx_attr* attributes, fid_ep** result, void* context);
  ~SharedReceiveContext() override;

  // The first call opens the device. It needs the lock.
  Result<msg::Receives*> receives();

 private:
  SharedReceiveContext(Domain& domain, const fi_info& info, void* context);

  int on_enable() override { return 0; }
  int send(ibv_send_wr& request, const msg::Buffer& buffer, fi_addr_t destination,
           Completion comp) override;
  int receive(const msg::Buffer& buffer, void* context, uint64_t flags) override;

  std::unique_ptr<msg::Receives> receives_;
};

}  // namespace lazyverbs
