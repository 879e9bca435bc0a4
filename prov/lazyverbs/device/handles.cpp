#include "device/handles.hpp"

#include "base/log.hpp"

namespace lazyverbs {
namespace {

const char* remedy(int error) {
  switch (error) {
    case EAGAIN:
      return "raise the limit in this job's rdma cgroup (rdma.max)";
    case ENOMEM:
      return "raise ulimit -l, or free some of the device's resources (see `rdma resource`)";
    case EMFILE:
    case ENFILE:
      return "raise ulimit -n";
    case EPERM:
    case EACCES:
      return "raise ulimit -l above zero, and allow this user to use /dev/infiniband";
    case EFAULT:
      return "pass memory that is mapped, and writable if the device is to write it";
    default:
      return "check the device (`rdma link`, dmesg), its limits (`ibv_devinfo -v`) and this job's "
             "rdma cgroup (rdma.max)";
  }
}

}  // namespace

int report_refusal(const char* device, const char* what, int error) {
  if (error <= 0) error = EIO;
  LV_WARN(DOMAIN, "%s refused %s: %s; %s", device, what, describe(error), remedy(error));
  return error == EAGAIN ? -FI_ENOSPC : -error;
}

}  // namespace lazyverbs
