#pragma once

#include "api/mr.hpp"
#include "verbs/registration.hpp"

namespace lazyverbs {

// A region for MSG and DGRAM endpoints. Its key and its descriptor are the device's own, so it is
// registered at once.
class DirectMr final : public Mr {
 public:
  DirectMr(Domain& domain, void* context) : Mr(domain, context) {}

 private:
  int enrol(std::span<const iovec> parts, uint64_t access, uint64_t requested_key) override;
  static unsigned device_access(uint64_t access, const PdRef& pd);

  Registration registration_;
};

}  // namespace lazyverbs
