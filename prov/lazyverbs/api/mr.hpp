#pragma once

#include <span>

#include "api/cntr.hpp"
#include "api/domain.hpp"

namespace lazyverbs {

// What the memory regions of all kinds of domain share.
class Mr : public ObjectWith<fid_mr> {
 public:
  static int open(Domain& domain, const fi_mr_attr& attributes, uint64_t flags, fid_mr** result);
  ~Mr() override;

 protected:
  static constexpr uint64_t kRemoteAccess = FI_REMOTE_READ | FI_REMOTE_WRITE;

  Mr(Domain& domain, void* context) : ObjectWith(FI_CLASS_MR, context), domain_(domain) {}

  // Sets the key and the descriptor. Device memory has one part, at the provider's addresses.
  virtual int enrol(std::span<const iovec> parts, uint64_t access, uint64_t requested_key) = 0;
  virtual int bind_counter(Cntr& /*counter*/, uint64_t /*flags*/) { return report_unsupported(); }
  virtual int refresh(std::span<const iovec> /*changed*/) { return report_unsupported(); }

  Use<Domain> domain_;
  // What peers call its first byte.
  uint64_t start_ = 0;
  // Null for host memory.
  std::shared_ptr<DeviceMemory> device_memory_;

 private:
  int bind(::fid* other, uint64_t flags) override;
  int control(int command, void* argument) override;
};

}  // namespace lazyverbs
