#pragma once

#include "api/domain.hpp"

#include <rdma/fi_endpoint.h>

namespace lazyverbs {

// fi_stx_context. Send queues belong to connections, and a domain's endpoints share their buffers
// in any case. So it holds nothing, and its endpoints do not wait for each other.
class SharedTransmitContext final : public ObjectWith<fid_stx> {
 public:
  static int open(Domain& domain, const fi_tx_attr* attributes, fid_stx** result, void* context);

  Domain& domain() const { return *domain_; }
  // Its endpoints' operations meet these by default.
  uint64_t completion_levels() const { return completion_levels_; }

 private:
  SharedTransmitContext(Domain& domain, uint64_t op_flags, void* context);

  Use<Domain> domain_;
  const uint64_t completion_levels_;
};

}  // namespace lazyverbs
