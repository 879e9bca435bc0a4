#include <infiniband/verbs.h>

#include <stdexcept>

#include "mr/uffd_monitor.hpp"
#include "tools/doctor/checks.hpp"
#include "tools/doctor/child.hpp"
#include "transport/shm/cma.hpp"
#include "util/log.hpp"

namespace lazyverbs::doctor {
namespace {

void check_userfaultfd(Report& report) {
  const Outcome outcome = run_in_child([&] {
    UffdMonitor log;
    if (const int error = log.start()) throw std::runtime_error(describe(error));
    // The kernel says so only where it has RDMA.
    if (!report.adapters.empty() && ibv_is_fork_initialized() != IBV_FORK_UNNEEDED) {
      throw std::runtime_error("the kernel does not copy pinned pages at a fork");
    }
    return std::string();
  });
  if (outcome.succeeded) return;
  report.add(Severity::Warning, "userfaultfd",
             "registrations cannot be cached, which slows large messages: " + outcome.text,
             "use Linux 5.15 or later on x86-64, or 6.10 on arm64, and allow userfaultfd in the "
             "seccomp profile; or accept it "
             "with FI_LAZYVERBS_MR_CACHE=0");
}

// A child reads its parent, because Yama allows the reverse even where it keeps ranks apart.
void check_cross_process_copy(Report& report) {
  shm::allow_cma();
  const uint64_t original = 1;
  const Outcome outcome = run_in_child([&] {
    std::array<std::byte, sizeof original> copy{};
    if (const int error = shm::cma_read(getppid(), reinterpret_cast<uintptr_t>(&original), copy)) {
      throw std::runtime_error(describe(error));
    }
    return std::string();
  });
  if (outcome.succeeded) return;
  report.add(
      Severity::Warning, "cross-process-copy",
      "large messages within the node are copied twice, as process_vm_readv fails: " + outcome.text,
      "set kernel.yama.ptrace_scope to 0 or 1, and allow the call in the seccomp profile; or "
      "accept "
      "it with FI_LAZYVERBS_CMA=0");
}

}  // namespace

void check_kernel(const Settings& chosen, Report& report) {
  if (chosen.mr_cache != 0 && !chosen.selects_no_device()) check_userfaultfd(report);
  if (chosen.shared_memory && chosen.cross_process_copy) check_cross_process_copy(report);
}

}  // namespace lazyverbs::doctor
