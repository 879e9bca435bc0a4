#include <linux/capability.h>
#include <sys/resource.h>

#include "tools/doctor/checks.hpp"
#include "tools/doctor/text.hpp"

namespace lazyverbs::doctor {
namespace {

// An endpoint pins about 2.3 MiB at its first connection, and its queues count too.
constexpr rlim_t kLeastLockedMemory = 4 * kMiB;
// The default size of the registration cache.
constexpr rlim_t kAmpleLockedMemory = kGiB;

// The capability counts only outside any user namespace.
bool may_lock_without_limit() {
  const auto held = std::strtoull(line_after("/proc/self/status", "CapEff:").c_str(), nullptr, 16);
  const std::vector<std::string> map = lines_of("/proc/self/uid_map");
  return (held >> CAP_IPC_LOCK & 1) != 0 && (map.empty() || map.front().ends_with(" 4294967295"));
}

void check_locked_memory(Report& report) {
  rlimit limit{};
  if (getrlimit(RLIMIT_MEMLOCK, &limit) != 0 || limit.rlim_cur >= kAmpleLockedMemory) return;
  const std::string problem = "ulimit -l is " + std::to_string(limit.rlim_cur / kKiB) + " KiB, ";
  const char* remedy =
      "make it unlimited: memlock in limits.conf, LimitMEMLOCK=infinity for the scheduler's "
      "daemon, --ulimit memlock=-1 for a container";
  if (may_lock_without_limit()) {
    report.add(Severity::Note, "memlock", problem + "which binds only unprivileged users", remedy);
  } else if (limit.rlim_cur < kLeastLockedMemory) {
    report.add(Severity::Error, "memlock", problem + "too little for an endpoint", remedy);
  } else {
    report.add(Severity::Warning, "memlock",
               problem + "so large transfers may be copied, and MPI windows refused", remedy);
  }
}

// This process's rdma cgroup and all above it, under either version of cgroups.
std::vector<std::string> rdma_cgroups() {
  std::vector<std::string> directories;
  for (const std::string& line : lines_of("/proc/self/cgroup")) {
    const bool is_unified = line.starts_with("0::/");
    if (!is_unified && line.find(":rdma:/") == std::string::npos) continue;
    std::string directory = is_unified ? "/sys/fs/cgroup" : "/sys/fs/cgroup/rdma";
    directories.push_back(directory);
    for (const std::string& name : split(line.substr(line.find('/')), "/")) {
      directories.push_back(directory.append("/").append(name));
    }
  }
  return directories;
}

// From a line such as "rxe0 hca_handle=2 hca_object=max". Nothing for "max".
std::optional<unsigned> cgroup_count(const std::string& file, const std::string& device,
                                     const std::string& resource) {
  for (const std::string& field : split(line_after(file, device + " "), " ")) {
    if (field.starts_with(resource + "=")) return parse_number(field.substr(resource.size() + 1));
  }
  return std::nullopt;
}

struct CgroupResource {
  const char* name;
  // For one RDM endpoint with one peer.
  unsigned needed;
};

void check_cgroup(const std::string& directory, const std::string& device,
                  const CgroupResource& resource, Report& report) {
  const std::string file = directory + "/rdma.max";
  const std::optional<unsigned> most = cgroup_count(file, device, resource.name);
  if (!most) return;
  const unsigned used =
      cgroup_count(directory + "/rdma.current", device, resource.name).value_or(0);
  const bool has_room = uint64_t{used} + resource.needed <= *most;
  report.add(has_room ? Severity::Note : Severity::Error, "cgroup-limit",
             "the cgroup allows " + device + " " + resource.name + "=" + std::to_string(*most) +
                 ", with " + std::to_string(used) + " in use",
             "raise it in " + file + "; each rank takes one handle, and an object for each peer");
}

}  // namespace

void check_limits(const Settings& chosen, Report& report) {
  check_locked_memory(report);
  for (const std::string& directory : rdma_cgroups()) {
    for (const Adapter& adapter : report.adapters) {
      if (!is_selected(chosen, adapter)) continue;
      check_cgroup(directory, adapter.name, {"hca_handle", 1}, report);
      check_cgroup(directory, adapter.name, {"hca_object", 6}, report);
    }
  }
}

}  // namespace lazyverbs::doctor
