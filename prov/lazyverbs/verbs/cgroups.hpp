// The limits that a job's rdma cgroup puts on devices.
#pragma once

#include <string>
#include <vector>

namespace lazyverbs {

struct CgroupLimit {
  // The path of its rdma.max.
  std::string file;
  unsigned most;
  unsigned used;
};

// Those of this process's cgroup and of all above it. `resource` is hca_handle or hca_object.
std::vector<CgroupLimit> cgroup_limits(const std::string& device, const std::string& resource);

}  // namespace lazyverbs
