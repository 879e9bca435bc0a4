// Addresses that are given as text, and the many names of this node.
#include <arpa/inet.h>
#include <criterion/criterion.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <rdma/fi_cm.h>

#include <cstring>

#include "support/ports.hpp"
#include "support/transfer.hpp"

using namespace support;

namespace {

std::string insert_range(Node& node, const char* host, size_t hosts, const char* service,
                         size_t services) {
  std::vector<fi_addr_t> indices(hosts * services);
  CHECK(fi_av_insertsym(node.av.get(), host, hosts, service, services, indices.data(), 0,
                        nullptr) >= 0);
  std::string text;
  for (const fi_addr_t index : indices) {
    Address address;
    size_t size = sizeof address;
    const bool is_in =
        index != FI_ADDR_NOTAVAIL && fi_av_lookup(node.av.get(), index, &address, &size) == 0;
    text += is_in ? address.host() + " " + std::to_string(address.port()) + "," : "none,";
  }
  return text;
}

// In the node-local domain, also the address of every interface.
std::vector<std::string> names_of_this_node() {
  std::vector<std::string> names{"localhost", "127.0.0.1", "127.0.1.1", "0.0.0.0"};
  ifaddrs* list = nullptr;
  CHECK_EQ(getifaddrs(&list), 0);
  for (const ifaddrs* entry = list; entry != nullptr && is_testing_shared_memory();
       entry = entry->ifa_next) {
    if (entry->ifa_addr == nullptr || entry->ifa_addr->sa_family != AF_INET ||
        (entry->ifa_flags & IFF_UP) == 0)
      continue;
    names.push_back(Address::from(entry->ifa_addr, sizeof(sockaddr_in)).host());
  }
  freeifaddrs(list);
  return names;
}

}  // namespace

Test(names, a_range_of_numeric_addresses_counts_as_numbers) {
  Node four;
  CHECK_EQ(insert_range(four, "203.0.113.255", 2, "99", 2),
           "203.0.113.255 99,203.0.113.255 100,203.0.114.0 99,203.0.114.0 100,");
  CHECK_EQ(insert_range(four, "255.255.255.255", 2, "65535", 2),
           "255.255.255.255 65535,none,none,none,");
  CHECK_EQ(insert_range(four, "fi_sockaddr_in://203.0.113.9:7", 2, nullptr, 2),
           "203.0.113.9 7,203.0.113.9 8,203.0.113.10 7,203.0.113.10 8,");
  CHECK_EQ(fi_av_insertsym(four.av.get(), "203.0.113.1", SIZE_MAX / 2, "1", 4, nullptr, 0, nullptr),
           -FI_EINVAL);
  require_ipv6();
  Node six({.address_format = FI_SOCKADDR_IN6});
  CHECK_EQ(insert_range(six, "2001:db8::9", 2, "5", 1), "2001:db8::9 5,2001:db8::a 5,");
  CHECK_EQ(insert_range(six, "2001:db8::ffff", 2, "5", 1), "2001:db8::ffff 5,2001:db8::1:0 5,");
}

Test(names, every_name_of_this_node_reaches_it) {
  Node server;
  Node client;
  const Address name = server.name();
  const std::string service = std::to_string(name.port());
  const fi_addr_t there = client.insert(name);
  for (const std::string& host : names_of_this_node()) {
    const Note note(host);
    fi_addr_t index = FI_ADDR_NOTAVAIL;
    CHECK_EQ(fi_av_insertsvc(client.av.get(), host.c_str(), service.c_str(), &index, 0, nullptr),
             1);
    CHECK_EQ(index, there);
    const Info hints = make_hints();
    hints->domain_attr->name = strdup(server.info->domain_attr->name);
    hints->addr_format = FI_SOCKADDR_IN;
    const Info to = get_info(hints, {host.c_str(), service.c_str()});
    CHECK_EQ(Address::from(to->dest_addr, to->dest_addrlen).host(), name.host());
    const Info from = get_info(hints, {host.c_str(), service.c_str(), FI_SOURCE});
    CHECK_EQ(Address::from(from->src_addr, from->src_addrlen).host(), name.host());
  }
  Address loopback = name;
  loopback.v4.sin_addr.s_addr = htonl(INADDR_LOOPBACK + 1);
  flush(client, client.insert(loopback), server);

  Node named({.stage = Stage::Bound});
  loopback.v4.sin_port = 0;
  CHECK_EQ(fi_setname(named.endpoint.fid(), &loopback, loopback.length()), 0);
  CHECK_EQ(fi_enable(named.ep()), 0);
  CHECK_EQ(named.name().host(), name.host());
}
