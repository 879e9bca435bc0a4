// Each adds its findings to a report in which the adapters have been surveyed.
#pragma once

#include "tools/doctor/report.hpp"
#include "util/settings.hpp"

namespace lazyverbs::doctor {

// Whether libfabric loads the plugin, and leaves the devices alone.
void check_libfabric(Report& report);
// Device nodes, drivers, ports and addresses.
void check_adapters(const Settings& chosen, Report& report);
// Which ports a job gets if it names none, and whether ports that share a subnet keep apart.
void check_network(const Settings& chosen, Report& report);
// Locked memory, and the rdma cgroup.
void check_limits(const Settings& chosen, Report& report);
// What the registration cache and the shared-memory transport ask of the kernel.
void check_kernel(const Settings& chosen, Report& report);
// Whether the adapters can reach the node's GPU, if it has one.
void check_device_memory(const Settings& chosen, bool may_open_devices, Report& report);
// Moves data through each usable port, and so opens its device.
void check_loopback(const Settings& chosen, Report& report);

// For a child that is about to call libfabric: no other provider need start.
inline void select_only_lazyverbs() {
  setenv("FI_PROVIDER", "lazyverbs", 1);
  setenv("FI_VERBS_TX_SIZE", "-1", 1);
}

inline bool is_selected(const Settings& chosen, const Adapter& adapter) {
  return chosen.selects(adapter.name, adapter.name) ||
         std::ranges::any_of(adapter.ports, [&](const Port& port) {
           return chosen.selects(adapter.name, port.domain_name);
         });
}

inline bool is_usable(const Settings& chosen, const Port& port) {
  return chosen.selects(port.device_name, port.domain_name) && port.active && !port.lacks_roce &&
         port.rdm_address() != nullptr;
}

}  // namespace lazyverbs::doctor
