#include "verbs/cgroups.hpp"

#include "util/files.hpp"
#include "util/setting_values.hpp"

namespace lazyverbs {
namespace {

// Under either version of cgroups.
std::vector<std::string> rdma_cgroups() {
  std::vector<std::string> directories;
  for (const std::string& line : lines_of("/proc/self/cgroup")) {
    const bool is_unified = line.starts_with("0::/");
    if (!is_unified && line.find(":rdma:/") == std::string::npos) continue;
    const std::string root = is_unified ? "/sys/fs/cgroup" : "/sys/fs/cgroup/rdma";
    const std::string path = line.substr(line.find('/')) + (line.ends_with('/') ? "" : "/");
    for (size_t end = 0; end != std::string::npos; end = path.find('/', end + 1)) {
      directories.push_back(root + path.substr(0, end));
    }
  }
  return directories;
}

// From a line such as "rxe0 hca_handle=2 hca_object=max". Nothing for "max".
std::optional<unsigned> cgroup_count(const std::string& file, const std::string& device,
                                     const std::string& resource) {
  const std::string line = line_after(file, device + " ");
  const size_t name = line.find(resource + "=");
  if (name == std::string::npos) return std::nullopt;
  const size_t value = name + resource.size() + 1;
  return parse_number(line.substr(value, line.find(' ', value) - value));
}

}  // namespace

std::vector<CgroupLimit> cgroup_limits(const std::string& device, const std::string& resource) {
  std::vector<CgroupLimit> limits;
  for (const std::string& directory : rdma_cgroups()) {
    const std::string file = directory + "/rdma.max";
    if (const std::optional<unsigned> most = cgroup_count(file, device, resource)) {
      limits.push_back(
          {file, *most, cgroup_count(directory + "/rdma.current", device, resource).value_or(0)});
    }
  }
  return limits;
}

}  // namespace lazyverbs
