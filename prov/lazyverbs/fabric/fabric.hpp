#pragma once

#include "fabric/object.hpp"
#include "fabric/requests.hpp"
#include "fabric/runtime.hpp"

namespace lazyverbs {

class Fabric final : public ObjectWith<fid_fabric> {
 public:
  Fabric(fi_ops_fabric& operations, uint32_t version, void* context)
      : ObjectWith(FI_CLASS_FABRIC, context) {
    ops = &operations;
    api_version = version;
  }

  Runtime& runtime() const { return *runtime_; }
  // For passive endpoints, which belong to no domain.
  Executor executor() const { return {runtime_->reactor(), gate_}; }
  Requests& requests() { return requests_; }
  bool has_api(unsigned major, unsigned minor) const {
    return FI_VERSION_GE(api_version, FI_VERSION(major, minor));
  }

 private:
  Runtime::Ref runtime_ = Runtime::acquire();
  std::shared_ptr<Gate> gate_ = std::make_shared<Gate>(Gate::Callers::Concurrent);
  Requests requests_;
};

}  // namespace lazyverbs
