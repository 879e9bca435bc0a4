// Endpoint names, address vectors, and whom they reach.
#include <criterion/criterion.h>

#include "support/ports.hpp"
#include "support/transfer.hpp"

using namespace support;

namespace {

void exchange_each_size(Pair& pair) {
  for (const size_t size : kSizeOfEachProtocol) {
    CHECK_EQ(transfer(pair, {.size = size, .tag = 1}, Arrival::Unexpected).source, pair.to_a);
    const Receive reply(pair.a, {.size = size, .source = pair.to_b});
    CHECK_EQ(reply.expect(Send(pair.b, pair.to_a, {.size = size})).source, pair.to_b);
  }
}

}  // namespace

Test(addressing, a_name_is_the_ip_address_and_a_port) {
  Address name;
  {
    const Node first({.port = 1});
    const Node second({.port = 1});
    name = first.name();
    CHECK_EQ(name.host(), test_host(1));
    CHECK(name.port() != 0);
    CHECK(name.port() != second.name().port());
  }

  // Closing released the port, so it can be asked for.
  const std::string service = std::to_string(name.port());
  Node server({.port = 1, .service = service.c_str()});
  CHECK_EQ(server.name().port(), name.port());
  Node client;
  const Receive receive(server, {.size = 8});
  receive.expect(Send(client, client.insert(name), {.size = 8}));
}

Test(addressing, ipv6_carries_every_protocol) {
  require_ipv6();
  Pair pair({.address_format = FI_SOCKADDR_IN6});
  CHECK_EQ(pair.a.name().host(), test_host(0, true));
  CHECK_EQ(pair.b.name().host(), test_host(1, true));
  exchange_each_size(pair);
}

Test(addressing, maps_and_tables_insert_several_peers_at_once) {
  constexpr size_t kPeers = 3;
  for (const fi_av_type type : {FI_AV_MAP, FI_AV_TABLE}) {
    const Note note("AV type", type);
    Node hub({.av_type = type});
    // The first shares the hub's device.
    std::list<Node> peers;
    sockaddr_in names[kPeers];
    for (size_t i = 0; i < kPeers; ++i) {
      names[i] = peers.emplace_back(NodeOptions{.port = i, .av_type = type}).name().v4;
    }
    fi_addr_t addresses[kPeers] = {0, 1, 2};
    // A table's indices are known, so it needs no array for them.
    fi_addr_t* out = type == FI_AV_MAP ? addresses : nullptr;
    CHECK_EQ(fi_av_insert(hub.av.get(), names, kPeers, out, 0, nullptr), kPeers);
    if (type == FI_AV_TABLE) CHECK_EQ(hub.insert(hub.name()), kPeers);

    const fi_addr_t* address = addresses;
    for (Node& peer : peers) {
      const fi_addr_t to_hub = peer.insert(hub.name());
      const Receive request(peer, {.size = kRendezvousSize});
      CHECK_EQ(request.expect(Send(hub, *address, {.size = kRendezvousSize})).source, to_hub);
      const Receive reply(hub, {.size = 8});
      CHECK_EQ(reply.expect(Send(peer, to_hub, {.size = 8})).source, *address);
      ++address;
    }
    // Open MPI does this before it closes.
    CHECK_EQ(fi_av_remove(hub.av.get(), addresses, kPeers, 0), 0);
  }
}

Test(addressing, an_endpoint_reaches_itself) {
  Node node;
  const fi_addr_t itself = node.insert(node.name());
  for (const Tag& tag : kUntaggedAndTagged) {
    for (const size_t size : kSizeOfEachProtocol) {
      const Note note("size", size);
      const Receive expected(node, {.size = size, .tag = tag, .source = itself});
      CHECK_EQ(expected.expect(Send(node, itself, {.size = size, .tag = tag, .data = 5})).source,
               itself);

      const Send early(node, itself, {.size = size, .tag = tag, .call = Call::Vector, .cuts = {3}});
      flush(node, itself, node);
      CHECK_EQ(Receive(node, {.size = size, .tag = tag}).expect(early).source, itself);

      const Receive truncated(node, {.size = size / 2, .tag = tag});
      truncated.expect(Send(node, itself, {.size = size, .tag = tag}));
    }
  }
}
