#include "support/ports.hpp"

#include <ifaddrs.h>

#include "support/address.hpp"
#include "support/check.hpp"
#include "support/files.hpp"
#include "support/info.hpp"

namespace support {
namespace {

// RoCE names its interface in the GID table; IPoIB and iWARP hang theirs off the adapter.
std::string interface_of(const std::string& port_path) {
  std::string name = read_file(port_path + "/gid_attrs/ndevs/0");
  if (!name.empty()) return name;
  const std::vector<std::string> paths = find_paths(port_path + "/../../device/net/*");
  return paths.empty() ? "" : last_component(paths.front());
}

void add_addresses(Port& port, const std::string& interface, const ifaddrs* list) {
  for (const ifaddrs* entry = list; entry != nullptr; entry = entry->ifa_next) {
    if (entry->ifa_addr == nullptr || interface != entry->ifa_name) continue;
    if (entry->ifa_addr->sa_family == AF_INET && port.ipv4.empty()) {
      const Address address = Address::from(entry->ifa_addr, sizeof(sockaddr_in));
      const Address mask = Address::from(entry->ifa_netmask, sizeof(sockaddr_in));
      port.ipv4 = address.host();
      port.ipv4_subnet = address.v4.sin_addr.s_addr & mask.v4.sin_addr.s_addr;
    } else if (entry->ifa_addr->sa_family == AF_INET6 && port.ipv6.empty()) {
      const Address address = Address::from(entry->ifa_addr, sizeof(sockaddr_in6));
      if (address.v6.sin6_scope_id == 0) port.ipv6 = address.host();
    }
  }
}

std::vector<Port> find_active_ports() {
  ifaddrs* addresses = nullptr;
  CHECK_EQ(getifaddrs(&addresses), 0);
  std::vector<Port> ports;
  for (const std::string& device : find_paths("/sys/class/infiniband/*")) {
    for (const std::string& path : find_paths(device + "/ports/*")) {
      if (!read_file(path + "/state").ends_with(": ACTIVE")) continue;
      Port port;
      port.device = last_component(device);
      port.is_first_of_device = last_component(path) == "1";
      port.is_iwarp = read_file(device + "/node_type").ends_with("RNIC");
      add_addresses(port, interface_of(path), addresses);
      if (!port.ipv4.empty()) ports.push_back(port);
    }
  }
  freeifaddrs(addresses);
  return ports;
}

}  // namespace

const std::vector<Port>& active_ports() {
  static const std::vector<Port> kPorts = find_active_ports();
  return kPorts;
}

bool is_testing_shared_memory() {
  if (is_testing_other_provider()) return false;
  const char* link = std::getenv("LAZYVERBS_TEST_LINK");
  return link != nullptr ? std::string_view(link) == "shm" : active_ports().empty();
}

void require_device() {
  if (active_ports().empty()) skip("no active RDMA port with an IP address: see scripts/test");
  if (is_testing_shared_memory()) skip("needs a device, and this run is over shared memory");
}

bool is_testing_tcp_wireup() {
  const char* wireup = std::getenv("FI_LAZYVERBS_WIREUP");
  return wireup != nullptr && std::string_view(wireup) == "tcp";
}

bool is_testing_iwarp() {
  return !is_testing_shared_memory() && !active_ports().empty() && active_ports().front().is_iwarp;
}

void require_ib_rdmacm() {
  require_ib_transport();
  if (is_testing_tcp_wireup()) skip("is about librdmacm, and this run connects by TCP");
}

void require_ib_transport() {
  require_device();
  if (is_testing_iwarp()) skip("needs InfiniBand or RoCE, and this run is on iWARP");
}

void use_tcp_wireup() {
  require_ib_transport();
  set_setting("FI_LAZYVERBS_WIREUP", "tcp");
}

void require_link() {
  if (!is_testing_other_provider() && !is_testing_shared_memory()) require_device();
}

void require_shared_memory() {
  if (!is_testing_shared_memory()) skip("is only for a run over shared memory");
}

std::string test_host(size_t index, bool is_ipv6) {
  if (is_testing_other_provider() ? active_ports().empty() : is_testing_shared_memory()) {
    return is_ipv6 ? "::1" : "127.0.0.1";
  }
  return is_ipv6 ? test_port(index).ipv6 : test_port(index).ipv4;
}

const Port& test_port(size_t index) {
  require_device();
  std::vector<const Port*> reachable;
  for (const Port& port : active_ports()) {
    if (port.ipv4_subnet == active_ports().front().ipv4_subnet) reachable.push_back(&port);
  }
  return *reachable[index % reachable.size()];
}

void require_ipv6() {
  if (is_testing_shared_memory()) return;
  if (test_port(0).ipv6.empty() || test_port(1).ipv6.empty()) {
    skip("the RDMA ports have no global IPv6 address");
  }
}

void require_guest_network() {
  if (test_port(0).device != (is_testing_iwarp() ? "siw0" : "rxe0") ||
      test_port(0).ipv4 != "192.0.2.1") {
    skip("needs the private network of scripts/guest");
  }
}

}  // namespace support
