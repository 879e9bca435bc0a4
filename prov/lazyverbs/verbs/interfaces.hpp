// Which network interfaces, and so which IP addresses, belong to an RDMA port.
#pragma once

#include <string>
#include <vector>

#include "verbs/inventory.hpp"

namespace lazyverbs {

// Those of all interfaces that are up.
std::vector<PortAddress> list_addresses();

// Fills in the port's addresses and MTU. `device_path` is the device's folder in the node's sysfs.
void attach_interfaces(Port& port, const Node& node, const std::string& device_path);

}  // namespace lazyverbs
