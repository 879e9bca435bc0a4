// What the machine has, read from sysfs and netlink without opening any device.
#pragma once

#include <rdma/fabric.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/address.hpp"

namespace lazyverbs {

struct PortAddress {
  Address address;
  unsigned prefix_bits = 0;
  std::string interface;
};

struct Port {
  // The device's identity. Names and list positions change with hot-plug.
  uint64_t guid = 0;
  uint8_t number = 0;
  std::string device_name;
  std::string domain_name;
  bool active = false;
  bool iwarp = false;
  // Not a device at all: it stands for shared memory.
  bool node_local = false;
  std::string link_layer;
  std::string link_address;
  size_t bits_per_second = 0;
  size_t mtu = 0;
  std::vector<PortAddress> addresses;
  // Any address on any port of the device: binding it makes librdmacm open the device.
  Address device_address;

  std::string vendor_id;
  std::string device_id;
  std::string revision;
  std::string driver;
  std::string firmware;
  std::optional<fi_pci_attr> pci;
  // -1 if it is not known.
  int numa_node = -1;
};

// Every port of every device, the nearest to this thread's processors first, and then by name.
// A device that cannot be read is left out.
std::vector<Port> list_ports();

// The port of a machine that is to do without devices. Its addresses are only names.
Port node_local_port();

}  // namespace lazyverbs
