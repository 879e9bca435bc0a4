// libibverbs has no call for this method of the kernel's.
#include "verbs/object_count.hpp"

#include <rdma/ib_user_ioctl_cmds.h>
#include <rdma/rdma_user_ioctl_cmds.h>
#include <sys/ioctl.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <vector>

namespace lazyverbs {
namespace {

ib_uverbs_attr attribute(uint16_t id, size_t size, uint64_t data) {
  ib_uverbs_attr result{};
  result.attr_id = id;
  result.len = static_cast<uint16_t>(size);
  result.flags = UVERBS_ATTR_F_MANDATORY;
  result.data = data;
  return result;
}

}  // namespace

bool has_more_cqs_than(const ibv_context& context, size_t count) {
  std::vector<uint32_t> handles(std::min<size_t>(count + 1, UINT16_MAX / sizeof(uint32_t)));
  uint32_t total = 0;
  const std::array attributes = {
      attribute(UVERBS_ATTR_INFO_OBJECT_ID, sizeof(uint64_t), UVERBS_OBJECT_CQ),
      attribute(UVERBS_ATTR_INFO_TOTAL_HANDLES, sizeof total, reinterpret_cast<uintptr_t>(&total)),
      attribute(UVERBS_ATTR_INFO_HANDLES_LIST, handles.size() * sizeof(uint32_t),
                reinterpret_cast<uintptr_t>(handles.data()))};
  alignas(8) std::array<std::byte, sizeof(ib_uverbs_ioctl_hdr) + sizeof attributes> command{};
  auto* header = reinterpret_cast<ib_uverbs_ioctl_hdr*>(command.data());
  header->length = command.size();
  header->object_id = UVERBS_OBJECT_DEVICE;
  header->method_id = UVERBS_METHOD_INFO_HANDLES;
  header->num_attrs = attributes.size();
  std::memcpy(command.data() + sizeof *header, attributes.data(), sizeof attributes);
  // The kernel wants its own number for the driver, which nothing tells. Another gives EINVAL.
  constexpr uint32_t kDrivers = 64;
  for (; header->driver_id < kDrivers; ++header->driver_id) {
    if (ioctl(context.cmd_fd, RDMA_VERBS_IOCTL, header) == 0) return total > count;
    if (errno != EINVAL) break;
  }
  return false;
}

}  // namespace lazyverbs
