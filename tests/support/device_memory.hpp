// A stand-in for a GPU's memory: addresses that fault on any access by the processor, for bytes
// that the adapter reaches through another mapping. It shows nothing of PCIe.
#pragma once

#include <rdma/fi_domain.h>

#include <cstddef>
#include <cstdint>

#include <string>
#include "support/owned.hpp"

namespace support {

// From libfabric 1.20, whose headers these tests may not have.
constexpr uint64_t kDmabufFlag = uint64_t{1} << 40U;
struct Dmabuf {
  int fd;
  uint64_t offset;
  size_t len;
  void* base_addr;
};

// Where a node's buffers and regions are. Mixed decides anew for each segment.
enum class Memory : uint8_t { Host, Device, Mixed };

// Mixed if LAZYVERBS_TEST_HMEM is set.
Memory default_memory();

// For Mixed, this is true three times in four.
bool goes_to_device(Memory memory);

enum class Naming : uint8_t { ByDmabuf, ByDmabufWithoutBase, ByAddress };

// Gives bytes of the test's own a device address, which is all that the provider hears of them.
class DeviceRange {
 public:
  DeviceRange(void* bytes, size_t size);
  DeviceRange(const DeviceRange&) = delete;
  DeviceRange& operator=(const DeviceRange&) = delete;
  ~DeviceRange();

  // For one of those bytes.
  [[nodiscard]] void* address_of(const void* byte) const;

  struct Request {
    uint64_t access = FI_SEND | FI_RECV | FI_READ | FI_WRITE;
    uint64_t key = 0;
    Naming naming = Naming::ByDmabuf;
  };

  // Gives what fi_mr_regattr does. The dma-buf's descriptor is closed before this returns.
  int register_part(fid_domain* domain, const void* first, size_t size, const Request& request,
                    Owned<fid_mr>& region) const;

 private:
  char* pages_;
  char* device_pages_;
  size_t span_;
};

// Null unless a DeviceRange has all of these device addresses.
void* bytes_behind(const void* address, size_t size);

// While this is false, ibv_reg_dmabuf_mr is the adapter's own, which a software device refuses.
void let_adapter_take_dmabufs(bool does);

// The next calls of ibv_reg_dmabuf_mr with any of these ibv_access_flags fail with ENOMEM.
void refuse_dmabufs_with(unsigned access);

// The same for all on the devices whose names are in this text. Call it while no other thread runs.
void refuse_dmabufs_on(const std::string& devices);

// Gives the domain fi_hmem_override_ops that copy to and from those bytes.
void set_overrides(fid_domain* domain);
size_t override_calls();
// They then give this in place of copying. Zero ends that.
void fail_overrides_with(ssize_t result);

}  // namespace support
