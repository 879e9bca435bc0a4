#include <sys/resource.h>

#include "tools/doctor/checks.hpp"
#include "tools/doctor/text.hpp"
#include "util/limits.hpp"
#include "verbs/cgroups.hpp"

namespace lazyverbs::doctor {
namespace {

// An endpoint pins about 2.3 MiB at its first connection, and its queues count too.
constexpr rlim_t kLeastLockedMemory = 4 * kMiB;
// The default size of the registration cache.
constexpr rlim_t kAmpleLockedMemory = kGiB;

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
    report.add(
        Severity::Warning, "memlock",
        problem + "so large transfers may be copied, and MPI windows served by the processor",
        remedy);
  }
}

// `needed` is for one RDM endpoint with one peer.
void check_cgroups(const std::string& device, const char* resource, unsigned needed,
                   Report& report) {
  for (const CgroupLimit& limit : cgroup_limits(device, resource)) {
    const bool has_room = uint64_t{limit.used} + needed <= limit.most;
    report.add(
        has_room ? Severity::Note : Severity::Error, "cgroup-limit",
        "the cgroup allows " + device + " " + resource + "=" + std::to_string(limit.most) +
            ", with " + std::to_string(limit.used) + " in use",
        "raise it in " + limit.file + "; each rank takes one handle, and an object for each peer");
  }
}

}  // namespace

void check_limits(const Settings& chosen, Report& report) {
  check_locked_memory(report);
  for (const Adapter& adapter : report.adapters) {
    if (!is_selected(chosen, adapter)) continue;
    check_cgroups(adapter.name, "hca_handle", 1, report);
    check_cgroups(adapter.name, "hca_object", 6, report);
  }
}

}  // namespace lazyverbs::doctor
