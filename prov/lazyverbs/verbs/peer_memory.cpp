#include "verbs/peer_memory.hpp"

#include <cerrno>
#include <initializer_list>

#include "verbs/sysfs.hpp"

namespace lazyverbs {

PeerMemory PeerMemory::of(const std::string& sysfs) {
  const auto first_loaded = [&](std::initializer_list<const char*> modules) -> std::string {
    for (const char* name : modules) {
      if (!sysfs::list_directory(sysfs + "/module/" + name).empty()) return name;
    }
    return {};
  };
  PeerMemory found{first_loaded({"nvidia", "amdgpu", "xe", "i915", "habanalabs", "neuron"}),
                   first_loaded({"nvidia_peermem", "nv_peer_mem"})};
  // AMD's client is part of its driver, and shows only here.
  const std::vector<std::string> clients = sysfs::list_directory(sysfs + "/kernel/mm/memory_peers");
  if (found.client.empty() && !clients.empty()) found.client = clients.front();
  return found;
}

const char* obstacle_to_hmem(const PeerMemory& kernel, const Settings& chosen, bool knows_dmabuf) {
  if (chosen.hmem) return *chosen.hmem ? nullptr : "FI_LAZYVERBS_HMEM is 0; unset it";
  if (kernel.driver.empty()) return nullptr;
  if (chosen.selects_no_device())
    return "no adapter can reach the GPU; set FI_LAZYVERBS_HMEM=1 if the program gives "
           "fi_hmem_override_ops";
  if (knows_dmabuf || !kernel.client.empty()) return nullptr;
  return "an API before 1.20 has no dma-bufs, and the kernel no peer-memory module; load one such "
         "as nvidia_peermem, or set FI_LAZYVERBS_HMEM=1";
}

Remedy remedy_for_device_memory(bool is_dmabuf, int error) {
  if (error == ENOMEM)
    return Remedy::of("close other regions, since the device's PCIe window may be full");
  if (!is_dmabuf) {
    if (!PeerMemory::of().client.empty())
      return Remedy::of("give a whole range of one allocation that is not managed memory");
    return Remedy::of(
        "load a peer-memory module such as nvidia_peermem, register with FI_MR_DMABUF, or have the "
        "program stage through the host with FI_LAZYVERBS_HMEM=0");
  }
  if (error == EOPNOTSUPP || error == EPROTONOSUPPORT)
    return Remedy::of(
        "use an adapter that takes dma-bufs, as mlx5 does from Linux 5.12, or register by address "
        "with a peer-memory module");
  return Remedy::of(
      "check the descriptor, the range and that base_addr is page-aligned, and that the device "
      "allows peer-to-peer access");
}

}  // namespace lazyverbs
