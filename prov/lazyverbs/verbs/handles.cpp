#include "verbs/handles.hpp"

#include <cerrno>

#include "util/log.hpp"
#include "verbs/cgroups.hpp"

namespace lazyverbs {
namespace {

// The one with the least room, since a step that fails gives back what it has taken.
std::optional<Remedy> remedy_for_cgroup(const char* device) noexcept try {
  std::optional<Remedy> remedy;
  int64_t least_room = INT64_MAX;
  for (const char* resource : {"hca_handle", "hca_object"}) {
    for (const CgroupLimit& limit : cgroup_limits(device, resource)) {
      const int64_t room = int64_t{limit.most} - limit.used;
      if (room > least_room) continue;
      least_room = room;
      remedy = Remedy::of("raise %s from %u in %s", resource, limit.most, limit.file.c_str());
    }
  }
  return remedy;
} catch (const std::bad_alloc&) {
  return std::nullopt;
}

}  // namespace

Remedy remedy_for_device(const char* device, int error, size_t pinned) noexcept {
  if (error == EFAULT)
    return Remedy::of("pass memory that is mapped, and writable if the device is to write it");
  const bool may_be_pinning =
      error == ENOMEM || (error == EPERM && soft_limit(RLIMIT_MEMLOCK) == 0);
  if (auto remedy = may_be_pinning ? remedy_for_pinning(pinned) : std::nullopt) return *remedy;
  if (error == EPERM || error == EACCES)
    return Remedy::of("allow this user to use /dev/infiniband");
  if (error == EMFILE || error == ENFILE) return remedy_for_resource(error);
  // librdmacm hides why a device would not open.
  if (auto remedy = error != ENOMEM ? remedy_for_cgroup(device) : std::nullopt) return *remedy;
  return Remedy::of(
      "check the device (`rdma link`, dmesg), and compare `rdma resource` with its limits in "
      "`ibv_devinfo -v`");
}

int report_refusal(const char* device, const char* what, int error, size_t pinned) {
  if (error <= 0) error = EIO;
  LV_WARN(DOMAIN, "%s refused %s: %s; %s", device, what, describe(error),
          remedy_for_device(device, error, pinned).c_str());
  return error == EAGAIN ? -FI_ENOSPC : -error;
}

}  // namespace lazyverbs
