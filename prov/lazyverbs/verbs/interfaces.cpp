#include "verbs/interfaces.hpp"

#include <arpa/inet.h>
#include <ifaddrs.h>
#include <net/if.h>

#include <bit>

#include "util/bytes.hpp"
#include "util/log.hpp"
#include "verbs/handles.hpp"
#include "verbs/sysfs.hpp"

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

// As sysfs spells a GID or a hardware address.
std::string without_colons(std::string text) {
  std::erase(text, ':');
  return text;
}

struct GidEntry {
  Address::Ip gid;
  std::string interface;
};

// RoCE and iWARP name their interfaces, VLANs and bonds included, in the GID table.
std::vector<GidEntry> read_gid_table(const std::string& port_path) {
  // The table is long and nearly empty, and the kernel fills it from the front.
  constexpr int kEmptyEntriesThatEndTheTable = 32;
  const std::string interfaces = port_path + "/gid_attrs/ndevs/";
  const std::string gids = port_path + "/gids/";
  std::vector<GidEntry> entries;
  for (int index = 0, empty = 0; empty < kEmptyEntriesThatEndTheTable; ++index) {
    GidEntry entry{{}, sysfs::read_line(interfaces + std::to_string(index))};
    empty = entry.interface.empty() ? empty + 1 : 0;
    if (empty != 0) continue;
    inet_pton(AF_INET6, sysfs::read_line(gids + std::to_string(index)).c_str(), entry.gid.data());
    entries.push_back(std::move(entry));
  }
  return entries;
}

// These hang off the adapter, and count their ports from zero.
std::vector<std::string> interfaces_of_adapter(const std::string& device_path, unsigned port) {
  const std::string directory = device_path + "/device/net/";
  std::vector<std::string> names = sysfs::list_directory(directory);
  std::erase_if(names, [&](const std::string& name) {
    return sysfs::read_number(directory + name + "/dev_port") + 1 != port;
  });
  return names;
}

// P_Key children and bonds do not hang off the adapter. But any IPoIB interface's hardware address
// ends in its port's GUID, and its broadcast address holds its P_Key.
void attach_ipoib(Port& port, const Node& node, const std::vector<std::string>& of_adapter) {
  constexpr size_t kAddressDigits = 40;
  constexpr size_t kGuidDigits = 16;
  const std::string gid = without_colons(port.link_address);
  const std::string guid = gid.substr(std::min(gid.size(), kGuidDigits));
  // Virtual functions that have not been given one are told apart only by their folders.
  const bool has_guid = guid.find_first_not_of('0') != std::string::npos;
  for (PortAddress address : node.addresses) {
    const std::string path = node.sysfs + "/class/net/" + address.interface;
    const std::string hardware = without_colons(sysfs::read_line(path + "/address"));
    if (hardware.size() != kAddressDigits ||
        !(has_guid ? hardware.ends_with(guid)
                   : std::ranges::count(of_adapter, address.interface) != 0)) {
      continue;
    }
    const std::string broadcast = without_colons(sysfs::read_line(path + "/broadcast"));
    if (broadcast.size() == kAddressDigits) {
      address.partition_key =
          static_cast<uint16_t>(std::strtoul(broadcast.substr(16, 4).c_str(), nullptr, 16));
    }
    port.addresses.push_back(std::move(address));
  }
}

}  // namespace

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

void attach_interfaces(Port& port, const Node& node, const std::string& device_path) {
  std::vector<std::string> interfaces;
  std::vector<GidEntry> table;
  if (!port.is_infiniband())
    table = read_gid_table(device_path + "/ports/" + std::to_string(port.number));
  interfaces.reserve(table.size());
  for (const GidEntry& entry : table) interfaces.push_back(entry.interface);
  if (table.empty()) interfaces = interfaces_of_adapter(device_path, port.number);
  if (!interfaces.empty()) {
    port.mtu = sysfs::read_number(node.sysfs + "/class/net/" + interfaces.front() + "/mtu");
  }
  if (port.is_infiniband()) return attach_ipoib(port, node, interfaces);

  port.lacks_roce = !port.iwarp && table.empty();
  for (const PortAddress& own : node.addresses) {
    const auto is_its_gid = [&](const GidEntry& entry) {
      return entry.interface == own.interface && entry.gid == own.address.as_ipv6();
    };
    // An iWARP port's GID is its hardware address.
    if (port.iwarp ? std::ranges::count(interfaces, own.interface) != 0
                   : std::ranges::any_of(table, is_its_gid)) {
      port.addresses.push_back(own);
    }
  }
}

}  // namespace lazyverbs
