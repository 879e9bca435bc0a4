#pragma once

#include <infiniband/verbs.h>
#include <rdma/fi_domain.h>

#include <memory>

#include "util/bytes.hpp"
#include "util/fd.hpp"
#include "util/immovable.hpp"
#include "util/result.hpp"

namespace lazyverbs {

class DeviceCopier;
class Registration;

// A region of a GPU or of another device, which only an adapter can reach.
//
// Its bytes get addresses of our own: the top bit, a number for the region, and an offset. So they
// pass through iovecs, caches and logs as host addresses do, and whoever has one can find the
// region. A processor that followed one by mistake would fault. It is safe from any thread.
class DeviceMemory : Immovable {
  static constexpr unsigned kOffsetBits = 40;
  // Our addresses are aligned as the device's are, which lets an adapter use large pages.
  static constexpr size_t kAlignment = size_t{1} << 30;

 public:
  static constexpr size_t kLargest = (size_t{1} << kOffsetBits) - 2 * kAlignment;

  struct Source {
    // What the application calls its first byte.
    uintptr_t address = 0;
    size_t size = 0;
    // Without one, the kernel finds the memory by that address.
    Fd dmabuf{};
    uint64_t dmabuf_offset = 0;
    // Only for the application's own copy functions.
    fi_hmem_iface iface = FI_HMEM_SYSTEM;
    uint64_t device = 0;
  };

  // Null if the process has no number left. `copier` is its domain's.
  static std::shared_ptr<DeviceMemory> create(Source source, DeviceCopier& copier);
  ~DeviceMemory();

  // That of an address or a descriptor. Null if it has been closed.
  static std::shared_ptr<DeviceMemory> at(const void* address) noexcept;

  const Source& source() const { return source_; }
  DeviceCopier& copier() const { return copier_; }

  // Our address for its first byte.
  std::byte* base() const { return base_; }

  // Our address for the application's bytes. Null unless they are all within the region.
  std::byte* translate(const void* given, size_t size) const;

  void* as_given(const void* address) const;

  // For fi_mr_desc. It has room for a key.
  void* descriptor(uint32_t local_key) const;

  // As ibv_reg_mr_iova2, for bytes at our addresses.
  static ibv_mr* reg(ibv_pd* pd, const void* address, size_t size, uint64_t iova, unsigned access);

  // These two are set before the application has the descriptor. The first covers the whole region,
  // and is null in a domain without an adapter. The second is its name in the registration cache.
  std::shared_ptr<const Registration> registration;
  const void* cached_as = nullptr;

 private:
  DeviceMemory(Source source, DeviceCopier& copier) : source_(std::move(source)), copier_(copier) {}

  static uint32_t number_in(const void* address);
  size_t offset_of(const void* address) const {
    return reinterpret_cast<uintptr_t>(address) - reinterpret_cast<uintptr_t>(base_);
  }

  const Source source_;
  DeviceCopier& copier_;
  std::byte* base_ = nullptr;
};

// What the application calls a byte of one of its buffers. Null if its region has been closed.
void* as_given(void* address) noexcept;

}  // namespace lazyverbs
