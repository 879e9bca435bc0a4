#pragma once

#include "api/info/open_objects.hpp"
#include "api/object.hpp"
#include "api/requests.hpp"
#include "api/runtime.hpp"

namespace lazyverbs {

class Fabric final : public ObjectWith<fid_fabric> {
 public:
  Fabric(fi_ops_fabric& operations, const fi_fabric_attr& attributes, void* context)
      : ObjectWith(FI_CLASS_FABRIC, context),
        listing_({this, attributes.name != nullptr ? attributes.name : ""}) {
    ops = &operations;
    api_version = attributes.api_version;
  }

  Runtime& runtime() const { return *runtime_; }
  // For passive endpoints, which belong to no domain.
  Executor executor() const { return {runtime_->async_thread(), lock_}; }
  Requests& requests() { return requests_; }
  bool has_api(unsigned major, unsigned minor) const {
    return FI_VERSION_GE(api_version, FI_VERSION(major, minor));
  }

 private:
  Runtime::Ref runtime_ = Runtime::acquire();
  std::shared_ptr<BiasedLock> lock_ = std::make_shared<BiasedLock>();
  Requests requests_;
  OpenObjectListing listing_;
};

}  // namespace lazyverbs
