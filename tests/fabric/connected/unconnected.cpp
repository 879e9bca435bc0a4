#include "fabric/connected/unconnected.hpp"

#include <rdma/fi_cm.h>

#include <utility>

namespace connected {

Unconnected::Unconnected(const NodeOptions& options) : host(options) { open(); }

Unconnected::Unconnected(const NodeOptions& options, Info chosen)
    : host(options, std::move(chosen)) {
  open();
}

void Unconnected::open() {
  host.open_endpoint();
  host.bind_av();
  host.bind_cqs();
  CHECK_EQ(fi_enable(ep()), 0);
}

std::string Unconnected::name() const {
  char bytes[FI_NAME_MAX];
  size_t length = sizeof bytes;
  CHECK_EQ(fi_getname(host.endpoint.fid(), bytes, &length), 0);
  return {bytes, length};
}

}  // namespace connected
