#include <infiniband/verbs.h>

#include <cerrno>

#include "tools/doctor/checks.hpp"
#include "tools/doctor/child.hpp"
#include "tools/doctor/device_guard.hpp"
#include "verbs/peer_memory.hpp"

namespace lazyverbs::doctor {
namespace {

// The child's end frees what this opens.
ibv_pd* allocate_pd_on(const std::string& name) {
  allow_opening(name.c_str());
  for (ibv_device** next = ibv_get_device_list(nullptr); next != nullptr && *next != nullptr;
       ++next) {
    if (name != ibv_get_device_name(*next)) continue;
    if (ibv_context* context = ibv_open_device(*next)) return ibv_alloc_pd(context);
  }
  return nullptr;
}

// An adapter that takes dma-bufs finds fault with the descriptor instead. One that does not open is
// the loopback's to report.
bool refuses_dmabufs(const std::string& name) {
  const Outcome outcome = run_in_child([&] {
    ibv_pd* pd = allocate_pd_on(name);
    const bool has_failed = pd != nullptr && ibv_reg_dmabuf_mr(pd, 0, 1, 0, -1, 0) == nullptr;
    return std::string(has_failed && (errno == EOPNOTSUPP || errno == EPROTONOSUPPORT) ? "refused"
                                                                                       : "");
  });
  return outcome.text == "refused";
}

}  // namespace

void check_device_memory(const Settings& chosen, bool may_open_devices, Report& report) {
  const PeerMemory kernel = PeerMemory::of();
  if (chosen.hmem == false || kernel.driver.empty() || !kernel.client.empty()) return;
  // Many nodes have a GPU that no job uses.
  const Severity severity = chosen.hmem ? Severity::Warning : Severity::Note;

  report.add(
      severity, "no-peer-memory",
      "memory of the GPU driver " + kernel.driver +
          " cannot be registered by address, as Open MPI and MPICH do it, but only as a dma-buf, "
          "for which programs need libfabric 1.20",
      "load a peer-memory module such as nvidia_peermem; or have programs stage through the host "
      "with FI_LAZYVERBS_HMEM=0");
  for (const Adapter& adapter : report.adapters) {
    if (!may_open_devices || !is_selected(chosen, adapter) || !refuses_dmabufs(adapter.name))
      continue;
    report.add(severity, "no-dmabuf",
               adapter.name + " takes no dma-bufs either, so it cannot reach the GPU",
               "load that module, or use an adapter that takes them, as mlx5 does from Linux 5.12");
  }
}

}  // namespace lazyverbs::doctor
