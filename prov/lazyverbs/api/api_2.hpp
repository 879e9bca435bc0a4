// What later versions of libfabric add, under names of ours, since the headers may be older.
#pragma once

#include <rdma/fabric.h>

#include <cstddef>
#include <cstring>

namespace lazyverbs {

inline constexpr uint64_t kTaggedDirectedReceive = uint64_t{1} << 45;
inline constexpr int kCudaApiPermitted = 10;
inline constexpr int kSharedMemoryPermitted = 11;
inline constexpr int kUnifiedProgress = 3;

// With FI_MR_DMABUF, a region's mr_iov points at an fi_mr_dmabuf.
inline constexpr uint64_t kDmabufFlag = uint64_t{1} << 40;
struct Dmabuf {
  int fd;
  uint64_t offset;
  size_t len;
  // What the application calls the dma-buf's first byte. It may be null.
  void* base_addr;
};

// The end of fi_domain_attr, from its tclass on.
struct DomainTail {
  uint32_t tclass = 0;
  size_t max_ep_auth_key = 0;
  uint32_t max_group_id = 0;

  // As much as a program of that version has.
  static DomainTail of(const fi_domain_attr* attributes, uint32_t version) {
    DomainTail tail;
    if (attributes == nullptr || FI_VERSION_LT(version, FI_VERSION(1, 20))) return tail;
    std::memcpy(static_cast<void*>(&tail),
                reinterpret_cast<const std::byte*>(attributes) + offsetof(fi_domain_attr, tclass),
                FI_VERSION_LT(version, FI_VERSION(2, 0)) ? offsetof(DomainTail, max_group_id)
                                                         : sizeof tail);
    return tail;
  }
};

}  // namespace lazyverbs
