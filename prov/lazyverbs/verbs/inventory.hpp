// What the machine has, read from sysfs and netlink without opening any device.
#pragma once

#include <rdma/fabric.h>

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "util/address.hpp"
#include "verbs/device_id.hpp"
#include "verbs/locality.hpp"

namespace lazyverbs {

struct PortAddress {
  Address address;
  unsigned prefix_bits = 0;
  std::string interface;
  // Of an IPoIB interface, and else zero.
  uint16_t partition_key = 0;
};

struct Port {
  DeviceId device;
  uint8_t number = 0;
  std::string device_name;
  std::string domain_name;
  bool active = false;
  bool iwarp = false;
  // An Ethernet port without a GID, which carries no RDMA at all.
  bool lacks_roce = false;
  // Not a device at all: it stands for shared memory.
  bool node_local = false;
  std::string link_layer;
  std::string link_address;
  size_t bits_per_second = 0;
  size_t mtu = 0;
  std::vector<PortAddress> addresses;
  // The node's addresses that no RDMA port has. No endpoint does either, so they mean the node.
  std::vector<Address> aliases;
  // A software device may sit on the loopback interface.
  bool is_loopback_an_alias = true;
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

  // The wildcard in place of an alias or a loopback address.
  Address without_alias(const Address& address) const {
    const auto is_it = [&](const Address& alias) { return alias.same_host(address); };
    const bool is_alias = address.is_set() && ((is_loopback_an_alias && address.is_loopback()) ||
                                               std::ranges::any_of(aliases, is_it));
    return is_alias ? address.network(0).with_port(address.port()) : address;
  }
  bool is_infiniband() const { return link_layer == "InfiniBand"; }
  // Every interface has a link-local address, and few peers can use it.
  const PortAddress* routable_address() const {
    const auto found = std::ranges::find_if(
        addresses, [](const PortAddress& each) { return !each.address.is_link_local(); });
    return found != addresses.end() ? &*found : nullptr;
  }
};

// All that discovery goes by.
struct Node {
  struct Adapter {
    DeviceId id;
    std::string name;
    bool iwarp = false;
  };

  std::string sysfs = "/sys";
  std::vector<Adapter> adapters{};
  std::vector<PortAddress> addresses{};
};

// Every port of every device, in the order of sort_by_network() for this thread. A device that
// cannot be read is left out.
std::vector<Port> list_ports();
std::vector<Port> list_ports(const Node& node, const Locality& here);

// The port of a machine that is to do without devices. Its addresses are only names.
Port node_local_port();

}  // namespace lazyverbs
