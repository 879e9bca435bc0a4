#include "verbs/inventory.hpp"

#include <cstdio>
#include <cstdlib>
#include <span>

#include "verbs/handles.hpp"
#include "verbs/interfaces.hpp"
#include "verbs/network.hpp"
#include "verbs/sysfs.hpp"
#include "verbs/wireup_choice.hpp"

#include <unistd.h>

namespace lazyverbs {
namespace {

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

Port describe_device(const Node& node, const Node::Adapter& adapter, const std::string& path) {
  Port port;
  port.device = adapter.id;
  port.device_name = adapter.name;
  port.iwarp = adapter.iwarp;
  port.vendor_id = sysfs::read_line(path + "/device/vendor");
  port.device_id = sysfs::read_line(path + "/device/device");
  port.revision = sysfs::read_line(path + "/device/revision");
  port.driver = sysfs::link_name(path + "/device/driver");
  if (port.driver.empty()) port.driver = sysfs::read_line(path + "/node_desc");
  port.firmware = sysfs::read_line(path + "/fw_ver");
  port.pci = pci_address(sysfs::link_name(path + "/device"));
  // A software device is where the interface under it is.
  const std::string parent = sysfs::read_line(path + "/parent");
  const std::string numa_node = sysfs::read_line(
      (parent.empty() ? path : node.sysfs + "/class/net/" + parent) + "/device/numa_node");
  if (!numa_node.empty()) port.numa_node = std::atoi(numa_node.c_str());
  return port;
}

void describe_port(Port& port, const Node& node, const std::string& device_path) {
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

  attach_interfaces(port, node, device_path);
}

void append_ports(const Node& node, const Node::Adapter& adapter, std::vector<Port>& ports) {
  const std::string path = node.sysfs + "/class/infiniband/" + adapter.name;
  const Port common = describe_device(node, adapter, path);
  const size_t first = ports.size();
  Address device_address;
  for (const std::string& name : sysfs::list_directory(path + "/ports")) {
    const unsigned long number = std::strtoul(name.c_str(), nullptr, 10);
    // Verbs cannot name a higher port. Those are a switch's representors.
    if (number > UINT8_MAX) continue;
    Port& port = ports.emplace_back(common);
    port.number = static_cast<uint8_t>(number);
    describe_port(port, node, path);
    if (!port.addresses.empty()) device_address = port.addresses.front().address;
  }
  for (Port& port : std::span(ports).subspan(first)) {
    port.device_address = port.addresses.empty() ? device_address : port.addresses.front().address;
  }
}

std::vector<Address> aliases_among(const std::vector<PortAddress>& addresses,
                                   const std::vector<Port>& ports) {
  std::vector<Address> aliases;
  for (const PortAddress& each : addresses) {
    const auto has_it = [&](const Port& port) {
      return std::ranges::count(port.addresses, each.address, &PortAddress::address) != 0;
    };
    if (!each.address.is_link_local() && std::ranges::none_of(ports, has_it))
      aliases.push_back(each.address);
  }
  return aliases;
}

}  // namespace

Port node_local_port() {
  Port port;
  port.device_name = port.domain_name = "local";
  port.link_layer = "shared memory";
  port.active = port.node_local = true;
  port.addresses = {{Address::loopback(AF_INET), 8, "lo"},
                    {Address::loopback(AF_INET6), 128, "lo"}};
  port.rdm_addresses = port.addresses;
  port.aliases = aliases_among(list_addresses(), {});
  return port;
}

std::vector<Port> list_ports(const Node& node, const Locality& here, const Settings& chosen) {
  std::vector<Port> ports;
  for (const Node::Adapter& adapter : node.adapters) append_ports(node, adapter, ports);
  const std::vector<Address> aliases = aliases_among(node.addresses, ports);
  const bool has_loopback = std::ranges::any_of(ports, [](const Port& port) {
    return std::ranges::any_of(port.addresses, &Address::is_loopback, &PortAddress::address);
  });
  for (Port& port : ports) {
    port.aliases = aliases;
    port.is_loopback_an_alias = !has_loopback;
    choose_wireup(port, node, chosen);
  }
  sort_by_network(ports, here);
  return ports;
}

std::vector<Port> list_ports(const Settings& chosen) {
  const DeviceList devices(ibv_get_device_list(nullptr));
  if (!devices) return {};
  Node node{.addresses = list_addresses(),
            .has_rdma_cm = access("/dev/infiniband/rdma_cm", R_OK | W_OK) == 0};
  for (ibv_device** device = devices.get(); *device != nullptr; ++device) {
    node.adapters.push_back(
        {DeviceId::of(*device), (*device)->name, (*device)->transport_type == IBV_TRANSPORT_IWARP});
  }
  return list_ports(node, Locality(), chosen);
}

}  // namespace lazyverbs
