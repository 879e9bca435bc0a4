#include "api/device_region.hpp"

#include <fcntl.h>

#include "api/api_2.hpp"
#include "api/domain.hpp"
#include "util/log.hpp"
#include "verbs/device_copier.hpp"
#include "verbs/peer_memory.hpp"
#include "verbs/replicas.hpp"

namespace lazyverbs {

namespace {

Failure refuse_device_region(int error, const char* complaint) {
  LV_WARN(MR, "%s", complaint);
  return {error};
}

Result<DeviceMemory::Source> source_in(const fi_mr_attr& attributes, uint64_t flags) {
  if ((flags & kDmabufFlag) == 0) {
    return DeviceMemory::Source{reinterpret_cast<uintptr_t>(attributes.mr_iov->iov_base),
                                attributes.mr_iov->iov_len};
  }

  const Dmabuf& dmabuf = *reinterpret_cast<const Dmabuf*>(attributes.mr_iov);
  // Programs close theirs at once, but rails and peers need further registrations later.
  Fd own(fcntl(dmabuf.fd, F_DUPFD_CLOEXEC, 0));
  if (const int error = own ? 0 : last_error()) {
    LV_WARN(MR, "cannot keep the dma-buf's descriptor %d: %s; %s", dmabuf.fd, describe(error),
            remedy_for_resource(error, "give one that is open").c_str());
    return Failure{error == -EBADF ? -FI_EINVAL : error};
  }
  return DeviceMemory::Source{reinterpret_cast<uintptr_t>(dmabuf.base_addr) + dmabuf.offset,
                              dmabuf.len, std::move(own), dmabuf.offset};
}

}  // namespace

bool is_of_device_memory(const Domain& domain, const fi_mr_attr& attributes, uint64_t flags) {
  if ((flags & kDmabufFlag) != 0) return true;
  // The NCCL plugin may ask for FI_HMEM under an API from before that field.
  const bool has_iface = domain.fabric().has_api(1, 10) || domain.device_copier() != nullptr;
  return has_iface && attributes.iface != FI_HMEM_SYSTEM && (flags & FI_HMEM_HOST_ALLOC) == 0;
}

Result<std::shared_ptr<DeviceMemory>> describe_device_memory(Domain& domain,
                                                             const fi_mr_attr& attributes,
                                                             uint64_t flags) {
  DeviceCopier* copier = domain.device_copier();
  if (copier == nullptr)
    return refuse_device_region(-FI_ENOSYS,
                                "this domain takes no device memory; ask fi_getinfo for FI_HMEM, "
                                "with FI_MR_HMEM in mr_mode");
  if (attributes.iov_count == 0) return std::shared_ptr<DeviceMemory>();
  if (attributes.iov_count > 1)
    return refuse_device_region(-FI_EINVAL,
                                "a region of device memory has one part; register each by itself");

  auto source = source_in(attributes, flags);
  if (!source) return source.failure();
  if (source->size == 0) return std::shared_ptr<DeviceMemory>();
  if (source->size > DeviceMemory::kLargest ||
      source->size > UINT64_MAX - std::max(source->address, source->dmabuf_offset))
    return refuse_device_region(
        -FI_EINVAL, "a region of device memory has at most 1022 GiB; give its true length");
  if (const int error =
          domain.port().node_local ? copier->require_overrides("a domain without an adapter") : 0)
    return Failure{error};

  source->iface = attributes.iface;
  // The members of that union are all of this type.
  source->device = static_cast<uint64_t>(attributes.device.cuda);
  if (auto memory = DeviceMemory::create(source.take(), *copier)) return memory;
  return refuse_device_region(-FI_ENOSPC,
                              "the process has 8 million regions of device memory; close some");
}

int register_device_memory(Domain& domain, DeviceMemory& memory, unsigned access, uint64_t iova) {
  auto pd = domain.protection().acquire();
  if (!pd) return pd.error();
  const DeviceMemory::Source& source = memory.source();
  auto registration = register_for_rails(*pd, memory.base(), source.size, access, iova);
  if (registration) {
    memory.registration = std::make_shared<const Registration>(registration.take());
    return 0;
  }

  const int error = registration.error();
  const bool is_dmabuf = static_cast<bool>(source.dmabuf);
  LV_WARN(MR, "%s cannot register %zu bytes of device memory by %s: %s; %s", pd->context().name(),
          source.size, is_dmabuf ? "dma-buf" : "address", describe(error),
          remedy_for_device_memory(is_dmabuf, -error).c_str());
  if (error == -EPROTONOSUPPORT) return -FI_EOPNOTSUPP;
  return error == -EAGAIN ? -FI_ENOSPC : error;
}

Result<uint64_t> take_device_parts(Domain& domain, IoVec& buffer, std::span<const iovec> parts,
                                   void** descs) {
  if (descs == nullptr || domain.device_copier() == nullptr) return uint64_t{0};

  std::array<iovec, IoVec::kMaxParts> own{};
  uint64_t flags = 0;
  for (size_t i = 0; i < parts.size(); ++i) {
    own[i] = parts[i];
    const void* desc = descriptor_at(descs, i);
    if (!is_device_address(desc) || parts[i].iov_len == 0) continue;

    const std::shared_ptr<DeviceMemory> memory = DeviceMemory::at(desc);
    const bool is_ours = memory && &memory->copier() == domain.device_copier();
    own[i].iov_base = is_ours ? memory->translate(parts[i].iov_base, parts[i].iov_len) : nullptr;
    if (own[i].iov_base == nullptr) {
      LV_WARN(EP_DATA,
              "%zu bytes at %p are not within their descriptor's device region; pass that of an "
              "open region of this domain that has them all",
              parts[i].iov_len, parts[i].iov_base);
      return Failure{-FI_EINVAL};
    }
    flags = FI_HMEM;
  }
  if (flags != 0 && !buffer.assign(own)) return Failure{-FI_EINVAL};
  return flags;
}

int copy_to_host(Domain& domain, const char* purpose, IoVec& buffer, MutableBytes room) {
  if (domain.device_copier() == nullptr || !buffer.has_device_part()) return 0;
  if (const int error = domain.device_copier()->require_overrides(purpose)) return error;
  room = room.first(buffer.size());
  if (const int error = read_parts(buffer, 0, room, DeviceCopier::By::Application)) return error;
  buffer = IoVec(room);
  return 0;
}

}  // namespace lazyverbs
