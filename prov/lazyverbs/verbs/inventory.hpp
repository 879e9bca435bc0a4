// What the machine has, read from sysfs and netlink without opening any device.
#pragma once

#include <rdma/fabric.h>

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "util/address.hpp"
#include "util/settings.hpp"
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
  // Whether this user can reach the kernel's connection manager.
  bool has_rdma_cm = true;
  // How its RDM endpoints connect, and the addresses that they can have. With none it has no such
  // endpoints.
  Wireup wireup = Wireup::Rdmacm;
  std::vector<PortAddress> rdm_addresses;
  // The node's addresses that no RDMA port has. They mean the node.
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
  static const PortAddress* routable_among(const std::vector<PortAddress>& list) {
    const auto found = std::ranges::find_if(
        list, [](const PortAddress& each) { return !each.address.is_link_local(); });
    return found != list.end() ? &*found : nullptr;
  }
  const PortAddress* routable_address() const { return routable_among(addresses); }
  const PortAddress* rdm_address() const { return routable_among(rdm_addresses); }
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
  bool has_rdma_cm = true;
};

// Every port of every device, in the order of sort_by_network() for this thread. A device that
// cannot be read is left out.
std::vector<Port> list_ports(const Settings& chosen);
std::vector<Port> list_ports(const Node& node, const Locality& here, const Settings& chosen = {});

// The port of a machine that is to do without devices. Its addresses are only names.
Port node_local_port();

}  // namespace lazyverbs
