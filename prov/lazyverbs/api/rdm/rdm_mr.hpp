#pragma once

#include "api/mr.hpp"

namespace lazyverbs {

// A region for RDM endpoints. Only device memory opens the adapter.
class RdmMr final : public Mr {
 public:
  RdmMr(Domain& domain, void* context) : Mr(domain, context) {}
  ~RdmMr() override;

 private:
  int enrol(std::span<const iovec> parts, uint64_t access, uint64_t requested_key) override;
  int bind_counter(Cntr& counter, uint64_t flags) override;
  int refresh(std::span<const iovec> changed) override;

  int enrol_device_memory(uint64_t access);
  int take_parts(std::span<const iovec> parts);
  int expose(uint64_t access, uint64_t requested_key);
  int choose_handle(Region& region);
  void await_revocations();

  std::array<AddressRange, Region::kMaxParts> parts_{};
  size_t size_ = 0;
  // Its name in the registration cache.
  MrDesc cached_as_ = nullptr;
  // Its name in the domain's map, if peers may access it.
  std::optional<uint64_t> handle_;
  Use<Cntr> counter_;
};

}  // namespace lazyverbs
