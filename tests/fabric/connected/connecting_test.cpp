// Making a connection: names, connection data, and what a listener holds.
#include <criterion/criterion.h>
#include <rdma/fi_errno.h>

#include <list>

#include "fabric/connected/endpoints.hpp"
#include "support/kernel_counts.hpp"
#include "support/peer_process.hpp"
#include "support/ports.hpp"

using namespace connected;

namespace {

std::string describe(const Address& address) {
  return address.host() + " port " + std::to_string(address.port());
}

size_t cm_data_size(fid_t object) {
  size_t size = 0;
  size_t length = sizeof size;
  CHECK_EQ(fi_getopt(object, FI_OPT_ENDPOINT, FI_OPT_CM_DATA_SIZE, &size, &length), 0);
  CHECK_EQ(length, sizeof size);
  return size;
}

// verbs may return more than was sent.
void expect_data(const std::string& received, const std::string& sent) {
  CHECK(is_testing_other_provider() ? received.starts_with(sent) : received == sent);
}

void expect_names(const NodeOptions& options) {
  Network network(options);
  const Address listening = network.listener.name();
  CHECK_EQ(listening.host(), options.is_ipv6() ? test_port(1).ipv6 : test_port(1).ipv4);
  CHECK(listening.port() != 0);

  Endpoint client(network.a, listening);
  CHECK_EQ(client.connect(), 0);
  const Event request = network.listener.next_request();
  const fi_info& info = *request.info.get();
  CHECK(is_on_port(info, 1));
  Endpoint server(network.b, request);
  establish(client, server);

  const Address origin = client.name();
  CHECK_EQ(origin.host(), options.is_ipv6() ? test_port(0).ipv6 : test_port(0).ipv4);
  CHECK_EQ(describe(client.peer()), describe(listening));
  CHECK_EQ(describe(server.peer()), describe(origin));
  CHECK_EQ(describe(server.name()), describe(listening));
  CHECK_EQ(describe(Address::from(info.src_addr, info.src_addrlen)), describe(listening));
  CHECK_EQ(describe(Address::from(info.dest_addr, info.dest_addrlen)), describe(origin));
  exchange_messages(client, server);
}

// Gives a call room for four bytes of an address.
void expect_truncation(const Address& whole, Callback<int(void*, size_t*)> call) {
  Buffer buffer(4, {}, 0);
  size_t length = 4;
  CHECK_EQ(call(buffer.start(), &length), -FI_ETOOSMALL);
  CHECK_EQ(length, whole.length());
  buffer.expect({reinterpret_cast<const char*>(&whole.any), 4});
}

Address with_port(const Node& host, uint16_t port) {
  Address address = Address::from(host.info->src_addr, host.info->src_addrlen);
  address.v4.sin_port = htons(port);
  return address;
}

void expect_no_device(const char* when) {
  const Note note(when);
  CHECK_EQ(open_contexts(), 0);
  CHECK_EQ(pinned_bytes(), 0);
}

}  // namespace

Test(connecting, both_sides_agree_on_their_names) {
  expect_names(for_verbs());
  require_ipv6();
  expect_names(for_verbs(FI_EP_MSG, {.address_format = FI_SOCKADDR_IN6}));
}

Test(connecting, a_name_that_does_not_fit_is_cut) {
  Network network;
  Connection connection(network);
  const Endpoint& client = connection.client;
  expect_truncation(client.name(),
                    [&](void* to, size_t* size) { return fi_getname(client.fid(), to, size); });
  expect_truncation(client.peer(),
                    [&](void* to, size_t* size) { return fi_getpeer(client.ep(), to, size); });
  expect_truncation(network.listener.name(), [&](void* to, size_t* size) {
    return fi_getname(network.listener.handle().fid(), to, size);
  });
}

Test(connecting, setname_chooses_the_port_on_both_sides) {
  Node a(for_verbs());
  Node b(for_verbs(FI_EP_MSG, {.port = 1}));
  const Address wanted = with_port(b, private_port(0));
  Listener listener(b, wanted);
  CHECK_EQ(describe(listener.name()), describe(wanted));

  // As with a socket, nothing names the destination before fi_connect, which also enables.
  Address source = with_port(a, private_port(1));
  Owned<fid_ep> client;
  CHECK_EQ(fi_endpoint(a.domain.get(), a.info.get(), client.out(), nullptr), 0);
  expect_refusal(fi_setname(client.fid(), &source.any, 3));
  CHECK_EQ(fi_setname(client.fid(), &source.any, source.length()), 0);
  CHECK_EQ(describe(name_of(client.fid())), describe(source));
  CHECK_EQ(fi_ep_bind(client.get(), a.events.handle().fid(), 0), 0);
  CHECK_EQ(fi_ep_bind(client.get(), a.tx().handle().fid(), FI_TRANSMIT | FI_RECV), 0);
  CHECK_EQ(fi_connect(client.get(), &wanted.any, nullptr, 0), 0);

  Endpoint server(b, listener.next_request());
  CHECK_EQ(server.accept(), 0);
  a.events.expect(FI_CONNECTED, client.fid());
  server.expect_connected();
  CHECK_EQ(describe(server.peer()), describe(source));
  expect_refusal(fi_setname(client.fid(), &source.any, source.length()));
}

Test(connecting, data_travels_with_a_request_an_acceptance_and_a_rejection) {
  Network network;
  CHECK_EQ(cm_data_size(network.listener.handle().fid()), kCmDataSize);
  for (const size_t size : {size_t{0}, size_t{1}, size_t{24}, kCmDataSize}) {
    const Note note("size", size);
    Endpoint refused(network.a, network.listener.name());
    CHECK_EQ(cm_data_size(refused.fid()), kCmDataSize);
    CHECK_EQ(refused.connect(), 0);
    CHECK_EQ(network.listener.reject(network.listener.next_request(), pattern(1, size)), 0);
    expect_data(refused.expect_refused(), pattern(1, size));

    Endpoint client(network.a, network.listener.name());
    CHECK_EQ(client.connect(pattern(2, size)), 0);
    const Event request = network.listener.next_request();
    expect_data(request.data, pattern(2, size));
    Endpoint server(network.b, request);
    CHECK_EQ(server.accept(pattern(3, size)), 0);
    expect_data(client.expect_connected(), pattern(3, size));
    CHECK_EQ(server.expect_connected(), "");
  }
}

Test(connecting, many_requests_wait_and_are_answered_in_any_order) {
  constexpr size_t kClients = 12;
  Network network;
  std::list<Endpoint> clients;
  for (size_t i = 0; i < kClients; ++i) {
    CHECK_EQ(clients.emplace_back(network.a, network.listener.name()).connect({char(i)}), 0);
  }
  Event requests[kClients];
  for (size_t i = 0; i < kClients; ++i) {
    Event request = network.listener.next_request();
    const size_t index = static_cast<unsigned char>(request.data.at(0));
    CHECK(index < kClients && requests[index].info.get() == nullptr);
    requests[index] = std::move(request);
  }

  for (size_t i = kClients; i-- > 0; clients.pop_back()) {
    const Note note("client", i);
    if (i % 3 == 0) {
      CHECK_EQ(network.listener.reject(requests[i]), 0);
      clients.back().expect_refused();
      continue;
    }
    Endpoint server(network.b, requests[i]);
    establish(clients.back(), server);
    exchange_messages(clients.back(), server);
  }
}

Test(connecting, listeners_hold_no_context_until_a_request_comes) {
  require_device();
  const uint16_t port = private_port(0);
  PeerProcess peer([&](Channel& parent) {
    Node host(for_verbs());
    Address destination = parent.exchange({});
    destination.v4.sin_port = htons(port);
    Endpoint client(host, destination);
    CHECK_EQ(client.connect(), 0);
    client.expect_connected();
    client.expect_shutdown();
  });

  ResourceCounter counter;
  {
    Node specific(for_verbs(FI_EP_MSG, {.port = 1}));
    const Listener idle(specific);
    const std::string service = std::to_string(port);
    Node host(for_verbs(FI_EP_MSG, {.stage = Stage::Fabric}),
              get_info(hints_for(for_verbs()), {.service = service.c_str(), .flags = FI_SOURCE}));
    Listener wildcard(host);
    CHECK_EQ(wildcard.name().port(), port);
    poll_all();
    expect_no_device("while listening");

    // The first entry is on another device than the one that the request comes in on.
    peer.exchange(idle.name());
    const Event request = wildcard.next_request();
    CHECK(is_on_port(*request.info.get(), 1));
    host.open_domain(request.info.get());
    host.open_cqs();
    Endpoint server(host, request);
    CHECK_EQ(server.accept(), 0);
    server.expect_connected();
    CHECK_EQ(open_contexts(), 1);
    CHECK_EQ(counter.count().qps, 1);
  }
  const Resources left = counter.count();
  CHECK_EQ(left.qps + left.cqs + left.regions + left.pds + left.cm_ids, 0);
}
