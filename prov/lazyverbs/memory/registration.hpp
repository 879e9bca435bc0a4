#pragma once

#include "device/protection_domain.hpp"

namespace lazyverbs {

using Registration = PdObject<ibv_mr, ibv_dereg_mr>;

// The access that lets the device put the response to one of our reads into a buffer.
inline unsigned read_target_access(const Port& port) {
  // iWARP delivers that response as a remote write.
  return IBV_ACCESS_LOCAL_WRITE | (port.iwarp ? IBV_ACCESS_REMOTE_WRITE : 0);
}

// `access` is a set of ibv_access_flags. The error is -errno, and is not logged: callers that can
// do without a registration should stay quiet.
inline Result<Registration> register_memory(const PdRef& pd, const void* base, size_t size,
                                            unsigned access) {
  ibv_mr* region = ibv_reg_mr(pd.get(), const_cast<void*>(base), size, access);
  if (region == nullptr) return Failure{last_error()};
  return Registration(pd, region);
}

}  // namespace lazyverbs
