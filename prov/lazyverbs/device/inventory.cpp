#include "device/inventory.hpp"

#include <ifaddrs.h>
#include <net/if.h>

#include <algorithm>
#include <bit>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "base/bytes.hpp"
#include "base/log.hpp"
#include "base/sort.hpp"
#include "device/handles.hpp"
#include "device/locality.hpp"
#include "device/sysfs.hpp"

namespace lazyverbs {
namespace {

unsigned prefix_length(const sockaddr* mask) {
  const std::optional<Address> parsed = Address::parse(mask);
  if (!parsed) return 0;
  const SocketAddress raw = parsed->socket_address();
  int bits = 0;
  for (const std::byte byte :
       parsed->family() == AF_INET ? bytes_of(raw.v4.sin_addr) : bytes_of(raw.v6.sin6_addr)) {
    bits += std::popcount(std::to_integer<unsigned>(byte));
  }
  return static_cast<unsigned>(bits);
}

std::vector<PortAddress> list_addresses() {
  ifaddrs* first = nullptr;
  if (getifaddrs(&first) != 0) {
    LV_WARN(FABRIC, "cannot list IP addresses: %s; allow netlink sockets", describe(errno));
    return {};
  }
  const Owned<ifaddrs, freeifaddrs> owner(first);
  std::vector<PortAddress> addresses;
  for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
    const std::optional<Address> address = Address::parse(entry->ifa_addr);
    if (!address || (entry->ifa_flags & IFF_UP) == 0) continue;
    // An alias such as ib0:1 belongs to ib0.
    const std::string label = entry->ifa_name;
    addresses.push_back(
        {*address, prefix_length(entry->ifa_netmask), label.substr(0, label.find(':'))});
  }
  return addresses;
}

// RoCE and iWARP name their interfaces, VLANs included, in the GID table.
std::vector<std::string> interfaces_in_gid_table(const std::string& port_path) {
  // The table is long and nearly empty, and the kernel fills it from the front.
  constexpr int kEmptyEntriesThatEndTheTable = 32;
  std::vector<std::string> names;
  std::string path = port_path + "/gid_attrs/ndevs/";
  const size_t stem = path.size();
  for (int index = 0, empty = 0; empty < kEmptyEntriesThatEndTheTable; ++index) {
    std::string name = sysfs::read_line(path.erase(stem).append(std::to_string(index)));
    empty = name.empty() ? empty + 1 : 0;
    if (!name.empty()) names.push_back(std::move(name));
  }
  return names;
}

// IPoIB interfaces hang off the adapter, and count their ports from zero.
std::vector<std::string> interfaces_of_adapter(const std::string& device_path, unsigned port) {
  const std::string directory = device_path + "/device/net/";
  std::vector<std::string> names = sysfs::list_directory(directory);
  std::erase_if(names, [&](const std::string& name) {
    return sysfs::read_number(directory + name + "/dev_port") + 1 != port;
  });
  return names;
}

std::optional<fi_pci_attr> pci_address(const std::string& name) {
  unsigned domain = 0;
  unsigned bus = 0;
  unsigned slot = 0;
  unsigned function = 0;
  if (std::sscanf(name.c_str(), "%x:%x:%x.%x", &domain, &bus, &slot, &function) != 4) {
    return std::nullopt;
  }
  return fi_pci_attr{static_cast<uint16_t>(domain), static_cast<uint8_t>(bus),
                     static_cast<uint8_t>(slot), static_cast<uint8_t>(function)};
}

Port describe_device(ibv_device& device) {
  const std::string path = device.ibdev_path;
  Port port;
  port.guid = ibv_get_device_guid(&device);
  port.device_name = device.name;
  port.iwarp = device.transport_type == IBV_TRANSPORT_IWARP;
  port.vendor_id = sysfs::read_line(path + "/device/vendor");
  port.device_id = sysfs::read_line(path + "/device/device");
  port.revision = sysfs::read_line(path + "/device/revision");
  port.driver = sysfs::link_name(path + "/device/driver");
  if (port.driver.empty()) port.driver = sysfs::read_line(path + "/node_desc");
  port.firmware = sysfs::read_line(path + "/fw_ver");
  port.pci = pci_address(sysfs::link_name(path + "/device"));
  // A software device is where the interface under it is.
  const std::string parent = sysfs::read_line(path + "/parent");
  const std::string node =
      sysfs::read_line((parent.empty() ? path : "/sys/class/net/" + parent) + "/device/numa_node");
  if (!node.empty()) port.numa_node = std::atoi(node.c_str());
  return port;
}

void describe_port(Port& port, const std::string& device_path,
                   const std::vector<PortAddress>& addresses) {
  const std::string number = std::to_string(port.number);
  const std::string path = device_path + "/ports/" + number;
  port.domain_name = port.number <= 1 ? port.device_name : port.device_name + "-p" + number;
  port.active = sysfs::read_number(path + "/state") == IBV_PORT_ACTIVE;
  port.link_layer = sysfs::read_line(path + "/link_layer");
  port.link_address = sysfs::read_line(path + "/gids/0");

  unsigned gigabits = 0;
  unsigned tenths = 0;
  if (std::sscanf(sysfs::read_line(path + "/rate").c_str(), "%u.%1u", &gigabits, &tenths) > 0) {
    port.bits_per_second = (size_t{gigabits} * 10 + tenths) * 100'000'000;
  }

  std::vector<std::string> interfaces;
  if (port.link_layer != "InfiniBand") interfaces = interfaces_in_gid_table(path);
  if (interfaces.empty()) interfaces = interfaces_of_adapter(device_path, port.number);
  if (!interfaces.empty()) {
    port.mtu = sysfs::read_number("/sys/class/net/" + interfaces.front() + "/mtu");
  }
  for (const PortAddress& address : addresses) {
    if (std::ranges::count(interfaces, address.interface) != 0) port.addresses.push_back(address);
  }
}

void append_ports(ibv_device& device, const std::vector<PortAddress>& addresses,
                  std::vector<Port>& ports) {
  const Port common = describe_device(device);
  const std::string path = device.ibdev_path;
  const size_t first = ports.size();
  Address device_address;
  for (const std::string& number : sysfs::list_directory(path + "/ports")) {
    Port& port = ports.emplace_back(common);
    port.number = static_cast<uint8_t>(std::strtoul(number.c_str(), nullptr, 10));
    describe_port(port, path, addresses);
    if (!port.addresses.empty()) device_address = port.addresses.front().address;
  }
  for (Port& port : std::span(ports).subspan(first)) {
    port.device_address = port.addresses.empty() ? device_address : port.addresses.front().address;
  }
}

}  // namespace

Port node_local_port() {
  Port port;
  port.device_name = port.domain_name = "local";
  port.link_layer = "shared memory";
  port.active = port.node_local = true;
  port.addresses = {{Address::loopback(AF_INET), 8, "lo"},
                    {Address::loopback(AF_INET6), 128, "lo"}};
  return port;
}

std::vector<Port> list_ports() {
  std::vector<Port> ports;
  const DeviceList devices(ibv_get_device_list(nullptr));
  if (!devices) return ports;
  const std::vector<PortAddress> addresses = list_addresses();
  for (ibv_device** device = devices.get(); *device != nullptr; ++device) {
    append_ports(**device, addresses, ports);
  }
  std::ranges::sort(ports, [](const Port& a, const Port& b) {
    return strverscmp(a.domain_name.c_str(), b.domain_name.c_str()) < 0;
  });
  if (!std::ranges::all_of(
          ports, [&](const Port& port) { return port.numa_node == ports[0].numa_node; })) {
    const Locality here;
    stable_sort_by(ports, [&](const Port& port) { return here.distance_to(port.numa_node); });
  }
  return ports;
}

}  // namespace lazyverbs
