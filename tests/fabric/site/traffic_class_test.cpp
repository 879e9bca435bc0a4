// The traffic class in the IP header of what each side sends.
#include <criterion/criterion.h>
#include <unistd.h>

#include "fabric/connected/endpoints.hpp"
#include "fabric/connected/unconnected.hpp"
#include "fabric/site/packet_capture.hpp"
#include "support/node.hpp"
#include "support/ports.hpp"
#include "support/transfer.hpp"
#include "support/user.hpp"

using namespace connected;
using namespace site;

namespace {

constexpr fi_ep_type kEveryType[] = {FI_EP_RDM, FI_EP_MSG, FI_EP_DGRAM};

constexpr uint32_t dscp(uint32_t value) { return FI_TC_DSCP | value; }

// What one side asks for in its hints, and the byte that its packets must then carry.
struct Side {
  uint32_t transmit = FI_TC_UNSPEC;
  uint32_t domain = FI_TC_UNSPEC;
  int expected = 0;
};

Info entry_for(const NodeOptions& options, const Side& side) {
  const Info hints = hints_for(options);
  hints->tx_attr->tclass = side.transmit;
  hints->domain_attr->tclass = side.domain;
  const Port& port = test_port(options.port);
  const std::string& node = options.is_ipv6() ? port.ipv6 : port.ipv4;
  return get_info(hints, {.node = node.c_str(), .flags = FI_SOURCE});
}

struct End {
  Node& host;
  fid_ep* ep;
  fi_addr_t peer = FI_ADDR_UNSPEC;
};

void expect_class(const char* who, const End& from, const End& to, int expected) {
  const Note note(who);
  const std::string bytes = pattern((static_cast<uint64_t>(getpid()) << 32) + fresh_seed(), 200);
  const PacketCapture capture(test_port(to.host.options.port).device, bytes);
  Region out(from.host, bytes.size());
  Region in(to.host, bytes.size());
  out.write(bytes);
  in.post_receive(to.ep);
  out.post_send(from.ep, from.peer);
  in.expect_received(bytes);
  out.expect_sent();
  const Packet packet = capture.await();
  CHECK_EQ(packet.ip_version, from.host.options.is_ipv6() ? 6 : 4);
  CHECK_EQ(packet.traffic_class, expected);
}

// The caller connects, where the type has connections.
void expect_classes(fi_ep_type type, bool is_ipv6, const Side& caller, const Side& callee,
                    Where where = Where::current()) {
  const Note line(where);
  const Note note(std::string(fi_tostr(&type, FI_TYPE_EP_TYPE)) + (is_ipv6 ? ", IPv6" : ", IPv4"));
  const NodeOptions first =
      for_verbs(type, {.port = 0, .address_format = is_ipv6 ? FI_SOCKADDR_IN6 : FI_SOCKADDR_IN});
  const NodeOptions second = on_port(1, first);
  const auto both_ways = [&](const End& one, const End& other) {
    expect_class("from the caller", one, other, caller.expected);
    expect_class("from the callee", other, one, callee.expected);
  };
  if (type != FI_EP_MSG) {
    Unconnected a(first, entry_for(first, caller));
    Unconnected b(second, entry_for(second, callee));
    return both_ways({a.host, a.ep(), a.insert(b.name())}, {b.host, b.ep(), b.insert(a.name())});
  }
  Node a(first, entry_for(first, caller));
  Node b(second, entry_for(second, callee));
  Listener listener(b);
  const Address name = listener.name();
  Endpoint client(a, Event{.info = Info(fi_dupinfo(a.info.get()))});
  CHECK_EQ(fi_connect(client.ep(), &name.any, nullptr, 0), 0);
  Endpoint server(b, listener.next_request());
  establish(client, server);
  both_ways({a, client.ep()}, {b, server.ep()});
  CHECK_EQ(fi_shutdown(client.ep(), 0), 0);
  client.expect_shutdown();
  server.expect_shutdown();
}

}  // namespace

Test(site_class, each_side_sends_in_its_own) {
  require_ib_transport();
  require_guest_network();
  require_root();
  for (const fi_ep_type type : kEveryType) {
    expect_classes(type, false, {.transmit = dscp(26), .domain = dscp(1), .expected = 26 << 2},
                   {.domain = dscp(63), .expected = 63 << 2});
    expect_classes(type, true, {.domain = FI_TC_DEDICATED_ACCESS, .expected = 46 << 2},
                   {.transmit = FI_TC_BEST_EFFORT, .domain = dscp(1), .expected = 0});
  }
}

Test(site_class, a_callee_without_one_follows_its_caller) {
  require_ib_transport();
  require_guest_network();
  require_root();
  for (const fi_ep_type type : kEveryType) {
    const bool is_ipv6 = type == FI_EP_MSG;
    expect_classes(type, is_ipv6, {.transmit = FI_TC_LOW_LATENCY, .expected = 18 << 2},
                   {.expected = type == FI_EP_DGRAM ? 0 : 18 << 2});
    expect_classes(type, !is_ipv6, {.expected = 0},
                   {.transmit = FI_TC_BULK_DATA, .expected = 10 << 2});
  }
}

Test(site_class, the_setting_serves_those_who_ask_for_none) {
  require_ib_transport();
  require_guest_network();
  require_root();
  set_setting("FI_LAZYVERBS_TRAFFIC_CLASS", "106");
  for (const fi_ep_type type : kEveryType) {
    // The ECN bits stay.
    expect_classes(type, type == FI_EP_RDM, {.transmit = FI_TC_SCAVENGER, .expected = (8 << 2) | 2},
                   {.expected = 106});
  }
}

Test(site_class, the_dscp_setting_does_too) {
  require_ib_transport();
  require_guest_network();
  require_root();
  set_setting("FI_LAZYVERBS_DSCP", "0x1a");
  for (const fi_ep_type type : kEveryType) {
    expect_classes(type, type == FI_EP_DGRAM, {.expected = 26 << 2},
                   {.domain = FI_TC_NETWORK_CTRL, .expected = 48 << 2});
  }
}

Test(site_class, one_that_does_not_exist_is_refused) {
  const Node node;
  for (const uint32_t bad : {dscp(64), uint32_t{46}, uint32_t{FI_TC_NETWORK_CTRL + 1}}) {
    const Note note("tclass", bad);
    const Info for_endpoint(fi_dupinfo(node.info.get()));
    const Info for_domain(fi_dupinfo(node.info.get()));
    for_endpoint->tx_attr->tclass = for_domain->domain_attr->tclass = dscp(63);
    CHECK_EQ(get_info(for_endpoint)->tx_attr->tclass, dscp(63));
    CHECK_EQ(get_info(for_domain)->domain_attr->tclass, dscp(63));

    for_endpoint->tx_attr->tclass = for_domain->domain_attr->tclass = bad;
    CHECK_EQ(get_info_status(for_endpoint), -FI_ENODATA);
    CHECK_EQ(get_info_status(for_domain), -FI_ENODATA);
    Owned<fid_ep> endpoint;
    Owned<fid_domain> domain;
    CHECK_EQ(fi_endpoint(node.domain.get(), for_endpoint.get(), endpoint.out(), nullptr),
             -FI_EINVAL);
    CHECK_EQ(fi_domain(node.fabric.get(), for_domain.get(), domain.out(), nullptr), -FI_EINVAL);
  }
}
