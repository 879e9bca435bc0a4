#include "verbs/wireup_choice.hpp"

#include <arpa/inet.h>
#include <fnmatch.h>

#include <algorithm>
#include <tuple>

namespace lazyverbs {
namespace {

std::optional<Address> parse_host(const std::string& text) {
  SocketAddress raw{};
  if (inet_pton(AF_INET, text.c_str(), &raw.v4.sin_addr) == 1) {
    raw.v4.sin_family = AF_INET;
  } else if (inet_pton(AF_INET6, text.c_str(), &raw.v6.sin6_addr) == 1) {
    raw.v6.sin6_family = AF_INET6;
  }
  return Address::parse(&raw);
}

// `item` is a name, a glob, an address or a subnet.
bool is_named_by(std::string_view item, const PortAddress& own) {
  constexpr unsigned kAllBits = 128;
  const size_t slash = item.find('/');
  const std::optional<Address> host = parse_host(std::string(item.substr(0, slash)));
  if (!host) return fnmatch(std::string(item).c_str(), own.interface.c_str(), 0) == 0;
  const std::optional<unsigned> bits =
      slash == std::string_view::npos ? kAllBits : parse_number(item.substr(slash + 1));
  return bits && own.address.network(*bits) == host->network(*bits);
}

// Other nodes cannot reach these: a bridge for containers or guests, and the management
// controller's link.
bool is_private_to_node(const PortAddress& own) {
  constexpr std::array kPatterns{"docker*", "br-*",   "podman*",       "cni*",
                                 "virbr*",  "lx?br*", "169.254.0.0/16"};
  return std::ranges::any_of(kPatterns, [&](const char* item) { return is_named_by(item, own); });
}

// Those of the likeliest interface among them. The kernel's order decides between equals, and it is
// the same on nodes that are built alike.
std::vector<PortAddress> of_best_interface(std::vector<PortAddress> addresses) {
  if (addresses.empty()) return addresses;
  const std::string best = std::ranges::min(addresses, {}, [](const PortAddress& own) {
                             return std::tuple(own.address.is_link_local(),
                                               own.address.is_loopback(), is_private_to_node(own));
                           }).interface;
  std::erase_if(addresses, [&](const PortAddress& own) { return own.interface != best; });
  return addresses;
}

std::vector<PortAddress> tcp_addresses(const Port& port, const Node& node, const Settings& chosen) {
  if (chosen.interface.empty())
    return port.routable_address() != nullptr ? port.addresses : of_best_interface(node.addresses);
  for (const std::string_view item : list_items(chosen.interface)) {
    std::vector<PortAddress> named = node.addresses;
    std::erase_if(named, [&](const PortAddress& own) { return !is_named_by(item, own); });
    if (!named.empty()) return of_best_interface(std::move(named));
  }
  return {};
}

}  // namespace

void choose_wireup(Port& port, const Node& node, const Settings& chosen) {
  port.has_rdma_cm = node.has_rdma_cm;
  const bool suits_rdmacm = port.iwarp || (node.has_rdma_cm && port.routable_address() != nullptr);
  port.wireup = chosen.wireup.value_or(suits_rdmacm ? Wireup::Rdmacm : Wireup::Tcp);
  if (port.wireup == Wireup::Rdmacm) {
    if (node.has_rdma_cm) port.rdm_addresses = port.addresses;
  } else if (!port.iwarp) {
    port.rdm_addresses = tcp_addresses(port, node, chosen);
  }
}

const char* reason_for_wireup(const Port& port, const Settings& chosen) {
  if (chosen.wireup) return "FI_LAZYVERBS_WIREUP says so";
  if (port.iwarp) return "iWARP has no other way";
  if (port.wireup == Wireup::Rdmacm) return "the port has an IP address";
  return port.has_rdma_cm ? "the port has no IP address"
                          : "this user has no /dev/infiniband/rdma_cm";
}

Obstacle obstacle_to_wireup(const Port& port, const Settings& chosen) {
  if (port.wireup == Wireup::Tcp && port.iwarp)
    return {"iWARP connects only through librdmacm", "unset FI_LAZYVERBS_WIREUP"};
  if (port.wireup == Wireup::Tcp && chosen.interface.empty())
    return {"this node has no IP interface that is up", "bring one up"};
  if (port.wireup == Wireup::Tcp) {
    return {"FI_LAZYVERBS_INTERFACE=" + std::string(chosen.interface) +
                " names no interface that is up with an IP address",
            "give a name or a subnet from `ip address`"};
  }
  const std::string or_tcp = port.iwarp ? "" : ", or unset FI_LAZYVERBS_WIREUP";
  if (!port.has_rdma_cm) {
    return {"librdmacm needs /dev/infiniband/rdma_cm",
            "load rdma_ucm and let this user open it" + or_tcp};
  }
  return {"librdmacm needs an IP address on the port", "give its interface one" + or_tcp};
}

}  // namespace lazyverbs
