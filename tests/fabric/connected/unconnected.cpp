#include "fabric/connected/unconnected.hpp"

#include <rdma/fi_cm.h>

#include <utility>

namespace connected {

Unconnected::Unconnected(const HostOptions& options) : host(options) { open(); }

Unconnected::Unconnected(const HostOptions& options, Info chosen)
    : host(options, std::move(chosen)) {
  open();
}

void Unconnected::open() {
  fi_av_attr attributes{};
  attributes.type = FI_AV_TABLE;
  CHECK_EQ(fi_av_open(host.domain.get(), &attributes, av.out(), nullptr), 0);
  CHECK_EQ(fi_endpoint(host.domain.get(), host.info.get(), endpoint.out(), nullptr), 0);
  CHECK_EQ(fi_ep_bind(ep(), av.fid(), 0), 0);
  CHECK_EQ(fi_ep_bind(ep(), host.completions.handle().fid(), FI_TRANSMIT | FI_RECV), 0);
  CHECK_EQ(fi_enable(ep()), 0);
}

std::string Unconnected::name() const {
  char bytes[FI_NAME_MAX];
  size_t length = sizeof bytes;
  CHECK_EQ(fi_getname(endpoint.fid(), bytes, &length), 0);
  return {bytes, length};
}

fi_addr_t Unconnected::insert(const std::string& peer) {
  fi_addr_t address = FI_ADDR_NOTAVAIL;
  CHECK_EQ(fi_av_insert(av.get(), peer.data(), 1, &address, 0, nullptr), 1);
  return address;
}

}  // namespace connected
