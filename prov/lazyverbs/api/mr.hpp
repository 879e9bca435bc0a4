#pragma once

#include "api/domain.hpp"
#include "verbs/registration.hpp"

namespace lazyverbs {

// A memory region. It opens the device only if the device has to know it: for peers' access, or for
// the local buffers of MSG and DGRAM endpoints.
class Mr final : public ObjectWith<fid_mr> {
 public:
  static int open(Domain& domain, const fi_mr_attr& attributes, uint64_t flags, fid_mr** result);
  ~Mr() override;

 private:
  Mr(Domain& domain, void* context) : ObjectWith(FI_CLASS_MR, context), domain_(domain) {}

  int bind(::fid* other, uint64_t flags) override;
  int control(int command, void* argument) override;
  int enrol(const iovec& range, uint64_t access);
  void expose(const iovec& range);

  Use<Domain> domain_;
  Registration registration_;
  uintptr_t base_ = 0;
  // It is in the domain's table.
  bool is_exposed_ = false;
  // The domain's cache knows it by its descriptor.
  bool is_described_ = false;
};

}  // namespace lazyverbs
