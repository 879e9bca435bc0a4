#include "support/device_memory.hpp"

#include <dlfcn.h>
#include <infiniband/verbs.h>
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>

#include "support/check.hpp"
#include "support/random.hpp"

namespace support {

namespace {

constexpr int kDeviceNumber = 3;

struct StandIn {
  struct Range {
    char* pages;
    size_t span;
  };

  std::mutex mutex;
  // By their device addresses.
  std::map<uintptr_t, Range> ranges;
  Random choices{1};
  std::atomic<bool> takes_dmabufs = true;
  std::atomic<unsigned> refused_access = 0;
  std::string refusing_devices;
  std::atomic<size_t> override_calls = 0;
  std::atomic<ssize_t> override_failure = 0;
};

// Never destroyed: the provider's thread may outlive main().
StandIn& stand_in() {
  static auto* const kOnly = new StandIn;
  return *kOnly;
}

size_t device_page_size() { return static_cast<size_t>(sysconf(_SC_PAGESIZE)); }

template <class Copy>
ssize_t copy_for_provider(fi_hmem_iface iface, uint64_t device, const iovec* parts, size_t count,
                          uint64_t offset, size_t size, Copy copy) {
  CHECK(iface == FI_HMEM_CUDA && device == kDeviceNumber && count == 1 &&
        offset + size <= parts->iov_len);
  ++stand_in().override_calls;
  if (const ssize_t failure = stand_in().override_failure) return failure;
  void* bytes = bytes_behind(static_cast<char*>(parts->iov_base) + offset, size);
  CHECK(bytes != nullptr);
  copy(bytes);
  return static_cast<ssize_t>(size);
}

}  // namespace

Memory default_memory() {
  return std::getenv("LAZYVERBS_TEST_HMEM") != nullptr ? Memory::Mixed : Memory::Host;
}

bool goes_to_device(Memory memory) {
  if (memory != Memory::Mixed) return memory == Memory::Device;
  const std::scoped_lock lock(stand_in().mutex);
  return !stand_in().choices.one_in(4);
}

DeviceRange::DeviceRange(void* bytes, size_t size)
    : pages_(static_cast<char*>(bytes) - (reinterpret_cast<uintptr_t>(bytes) % device_page_size())),
      span_(static_cast<size_t>(static_cast<char*>(bytes) - pages_) + size) {
  void* reserved =
      mmap(nullptr, span_, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  CHECK(reserved != MAP_FAILED);
  device_pages_ = static_cast<char*>(reserved);
  const std::scoped_lock lock(stand_in().mutex);
  stand_in().ranges[reinterpret_cast<uintptr_t>(reserved)] = {pages_, span_};
}

DeviceRange::~DeviceRange() {
  const std::scoped_lock lock(stand_in().mutex);
  stand_in().ranges.erase(reinterpret_cast<uintptr_t>(device_pages_));
  munmap(device_pages_, span_);
}

void* DeviceRange::address_of(const void* byte) const {
  return device_pages_ + (static_cast<const char*>(byte) - pages_);
}

int DeviceRange::register_part(fid_domain* domain, const void* first, size_t size,
                               const Request& request, Owned<fid_mr>& region) const {
  const iovec part{address_of(first), size};
  fi_mr_attr attributes{};
  attributes.mr_iov = &part;
  attributes.iov_count = 1;
  attributes.access = request.access;
  attributes.requested_key = request.key;
  attributes.iface = FI_HMEM_CUDA;
  attributes.device.cuda = kDeviceNumber;
  if (request.naming == Naming::ByAddress)
    return fi_mr_regattr(domain, &attributes, 0, region.out());

  // The file holds nothing but the range's address.
  const Dmabuf dmabuf{memfd_create("dma-buf", MFD_CLOEXEC),
                      static_cast<uint64_t>(static_cast<const char*>(first) - pages_), size,
                      request.naming == Naming::ByDmabuf ? device_pages_ : nullptr};
  CHECK_EQ(write(dmabuf.fd, static_cast<const void*>(&device_pages_), sizeof device_pages_),
           sizeof device_pages_);
  attributes.mr_iov = reinterpret_cast<const iovec*>(&dmabuf);
  const int status = fi_mr_regattr(domain, &attributes, kDmabufFlag, region.out());
  close(dmabuf.fd);
  return status;
}

void* bytes_behind(const void* address, size_t size) {
  const auto first = reinterpret_cast<uintptr_t>(address);
  const std::scoped_lock lock(stand_in().mutex);
  const auto next = stand_in().ranges.upper_bound(first);
  if (next == stand_in().ranges.begin()) return nullptr;
  const auto& [start, range] = *std::prev(next);
  return size <= range.span && first - start <= range.span - size ? range.pages + (first - start)
                                                                  : nullptr;
}

void let_adapter_take_dmabufs(bool does) { stand_in().takes_dmabufs = does; }
void refuse_dmabufs_with(unsigned access) { stand_in().refused_access = access; }
void refuse_dmabufs_on(const std::string& devices) { stand_in().refusing_devices = devices; }
size_t override_calls() { return stand_in().override_calls; }
void fail_overrides_with(ssize_t result) { stand_in().override_failure = result; }

void set_overrides(fid_domain* domain) {
  fi_hmem_override_ops overrides{
      sizeof overrides,
      [](void* to, size_t size, fi_hmem_iface iface, uint64_t device, const iovec* parts,
         size_t count, uint64_t offset) {
        return copy_for_provider(iface, device, parts, count, offset, size,
                                 [&](const void* from) { std::memcpy(to, from, size); });
      },
      [](fi_hmem_iface iface, uint64_t device, const iovec* parts, size_t count, uint64_t offset,
         const void* from, size_t size) {
        return copy_for_provider(iface, device, parts, count, offset, size,
                                 [&](void* to) { std::memcpy(to, from, size); });
      }};
  CHECK_EQ(fi_set_ops(&domain->fid, FI_SET_OPS_HMEM_OVERRIDE, 0, &overrides, nullptr), 0);
}

}  // namespace support

// The provider finds this before libibverbs' own. It refuses what the kernel would.
[[gnu::visibility("default")]] ibv_mr* ibv_reg_dmabuf_mr(ibv_pd* pd, uint64_t offset, size_t length,
                                                         uint64_t iova, int fd, int access) {
  using namespace support;
  if (!stand_in().takes_dmabufs) {
    auto* real =
        reinterpret_cast<decltype(&ibv_reg_dmabuf_mr)>(dlsym(RTLD_NEXT, "ibv_reg_dmabuf_mr"));
    return real(pd, offset, length, iova, fd, access);
  }

  char* device_pages = nullptr;
  const bool is_dmabuf =
      pread(fd, static_cast<void*>(&device_pages), sizeof device_pages, 0) == sizeof device_pages;
  void* bytes = is_dmabuf && (offset ^ iova) % device_page_size() == 0
                    ? bytes_behind(device_pages + offset, length)
                    : nullptr;
  const auto flags = static_cast<unsigned>(access);
  const bool is_refused = (flags & stand_in().refused_access) != 0 ||
                          stand_in().refusing_devices.find(
                              ibv_get_device_name(pd->context->device)) != std::string::npos;
  if (bytes != nullptr && !is_refused) return ibv_reg_mr_iova2(pd, bytes, length, iova, flags);
  errno = bytes != nullptr ? ENOMEM : EINVAL;
  return nullptr;
}
