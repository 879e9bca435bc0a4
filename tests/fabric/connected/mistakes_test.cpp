// Bad input to FI_EP_MSG. Each mistake gives its error, and other connections carry on.
#include <arpa/inet.h>
#include <criterion/criterion.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_rma.h>

#include "fabric/connected/endpoints.hpp"
#include "support/ports.hpp"

using namespace connected;

namespace {

void expect_no_transfers(const Endpoint& endpoint, const char* when) {
  const Note note(when);
  Region local(endpoint.host, 8, kAnyAccess);
  const Remote remote = local.remote();
  fid_ep* ep = endpoint.ep();
  void* bytes = local.start();
  CHECK_EQ(fi_send(ep, bytes, 8, local.descriptor(), 0, &local), -FI_EOPBADSTATE);
  CHECK_EQ(fi_inject(ep, bytes, 8, 0), -FI_EOPBADSTATE);
  CHECK_EQ(fi_write(ep, bytes, 8, local.descriptor(), 0, remote.address, remote.key, &local),
           -FI_EOPBADSTATE);
  CHECK_EQ(fi_read(ep, bytes, 8, local.descriptor(), 0, remote.address, remote.key, &local),
           -FI_EOPBADSTATE);
}

// A connection may end at any moment, so a provider may take a send and then cancel it.
void expect_no_delivery(const Endpoint& endpoint, const char* when) {
  const Note note(when);
  Region out(endpoint.host, 8);
  const ssize_t status = fi_send(endpoint.ep(), out.start(), 8, out.descriptor(), 0, &out);
  if (status == 0) return endpoint.host.tx().expect_error(&out, FI_ECANCELED);
  CHECK_EQ(status, -FI_EOPBADSTATE);
}

}  // namespace

Test(msg_mistakes, oversized_connection_data_is_refused_and_the_call_can_be_repeated) {
  Network network;
  Endpoint client(network.a, network.listener.name());
  // The second would pass for one byte in the length field on the wire.
  const std::string oversized[] = {pattern(1, kCmDataSize + 1), pattern(1, 257)};
  for (const std::string& data : oversized) CHECK_EQ(client.connect(data), -FI_EINVAL);
  const Event request = request_from(client, network.listener);
  for (const std::string& data : oversized) {
    CHECK_EQ(network.listener.reject(request, data), -FI_EINVAL);
  }
  Endpoint server(network.b, request);
  for (const std::string& data : oversized) CHECK_EQ(server.accept(data), -FI_EINVAL);
  establish(client, server);
  exchange_messages(client, server);
}

Test(msg_mistakes, a_closed_port_refuses_and_a_taken_one_is_in_use) {
  Network network;
  Connection bystander(network);
  const Address closed = Listener(network.b).name();
  Region waiting(network.a, 8);
  Endpoint client(network.a, closed);
  waiting.post_receive(client.ep());
  CHECK_EQ(client.connect(), 0);
  CHECK_EQ(client.expect_refused(), "");
  network.a.tx().expect_error(&waiting, FI_ECANCELED);

  // A provider may bind at either call.
  Address taken = network.listener.name();
  Owned<fid_pep> rival;
  CHECK_EQ(fi_passive_ep(network.b.fabric.get(), network.b.info.get(), rival.out(), nullptr), 0);
  CHECK_EQ(fi_pep_bind(rival.get(), network.b.events.handle().fid(), 0), 0);
  const int status = fi_setname(rival.fid(), &taken.any, taken.length());
  CHECK_EQ(status != 0 ? status : fi_listen(rival.get()), -FI_EADDRINUSE);
  bystander.expect_working();
  Connection(network).expect_working();
}

Test(msg_mistakes, a_listener_on_one_address_refuses_requests_for_another) {
  require_guest_network();
  Network network;
  Address elsewhere = Address::from(network.a.info->src_addr, network.a.info->src_addrlen);
  elsewhere.v4.sin_port = network.listener.name().v4.sin_port;
  Endpoint client(network.b, elsewhere);
  CHECK_EQ(client.connect(), 0);
  client.expect_refused();
  Connection(network).expect_working();
}

Test(msg_mistakes, an_unreachable_address_gives_an_error_within_the_timeout) {
  // Generous, yet short of the default timeout.
  constexpr double kGuardSeconds = 18;
  require_guest_network();
  set_setting("FI_LAZYVERBS_CONNECT_TIMEOUT", "2");
  Network network;
  Address unused = network.listener.name();
  CHECK_EQ(inet_pton(AF_INET, "192.0.2.200", &unused.v4.sin_addr), 1);
  Connection bystander(network);
  Endpoint client(network.a, unused);
  const double start = seconds_now();
  CHECK_EQ(client.connect(), 0);
  bystander.expect_working();

  const int error = network.a.events.take(client.fid()).error;
  const Note note(fi_strerror(error));
  CHECK(error == FI_ETIMEDOUT || error == FI_EHOSTUNREACH || error == FI_ENETUNREACH);
  CHECK(seconds_now() - start < kGuardSeconds);
  expect_no_delivery(client, "after a failed connect");
  bystander.expect_working();
}

Test(msg_mistakes, an_endpoint_needs_its_queues) {
  Node host(for_verbs());
  Owned<fid_pep> passive;
  CHECK_EQ(fi_passive_ep(host.fabric.get(), host.info.get(), passive.out(), nullptr), 0);
  CHECK_EQ(fi_listen(passive.get()), -FI_ENOEQ);

  Owned<fid_ep> without_eq;
  Owned<fid_ep> without_cq;
  CHECK_EQ(fi_endpoint(host.domain.get(), host.info.get(), without_eq.out(), nullptr), 0);
  CHECK_EQ(fi_endpoint(host.domain.get(), host.info.get(), without_cq.out(), nullptr), 0);
  fid_t cq = host.tx().handle().fid();
  CHECK_EQ(fi_ep_bind(without_eq.get(), cq, FI_TRANSMIT | FI_RECV), 0);
  CHECK_EQ(fi_enable(without_eq.get()), -FI_ENOEQ);
  CHECK_EQ(fi_ep_bind(without_cq.get(), host.events.handle().fid(), 0), 0);
  CHECK_EQ(fi_enable(without_cq.get()), -FI_ENOCQ);
  CHECK_EQ(fi_ep_bind(without_cq.get(), cq, FI_TRANSMIT | FI_RECV), 0);
  CHECK_EQ(fi_enable(without_cq.get()), 0);
}

Test(msg_mistakes, calls_in_the_wrong_state_change_nothing) {
  Network network;
  Endpoint client(network.a, network.listener.name());
  expect_no_transfers(client, "before fi_connect");
  CHECK_EQ(client.accept(), -FI_EOPBADSTATE);

  Endpoint server(network.b, request_from(client, network.listener));
  expect_no_transfers(client, "while connecting");
  expect_no_transfers(server, "before fi_accept");
  CHECK_EQ(client.connect(), -FI_EOPBADSTATE);

  establish(client, server);
  CHECK_EQ(client.connect(), -FI_EOPBADSTATE);
  CHECK_EQ(server.accept(), -FI_EOPBADSTATE);
  CHECK_EQ(fi_ep_bind(client.ep(), network.a.tx().handle().fid(), FI_RECV), -FI_EOPBADSTATE);
  exchange_messages(client, server);

  CHECK_EQ(fi_shutdown(client.ep(), 0), 0);
  client.expect_shutdown();
  server.expect_shutdown();
  expect_no_delivery(client, "after its own shutdown");
  expect_no_delivery(server, "after the peer's shutdown");
  CHECK_EQ(client.connect(), -FI_EOPBADSTATE);
}

Test(msg_mistakes, transfers_beyond_the_limits_are_refused_at_once) {
  Network network;
  Connection connection(network);
  fid_ep* ep = connection.client.ep();
  const size_t too_long = network.a.info->tx_attr->inject_size + 1;
  Region plain(network.a, too_long);
  Region cut(network.a, 10, kLocalAccess, {2, 4, 6, 8});
  const Region target(network.b, too_long, kAnyAccess);
  const Remote remote = target.remote();

  CHECK_EQ(fi_inject(ep, plain.start(), too_long, 0), -FI_EMSGSIZE);
  CHECK_EQ(fi_inject_write(ep, plain.start(), too_long, 0, remote.address, remote.key),
           -FI_EMSGSIZE);
  const size_t huge = network.a.info->ep_attr->max_msg_size + 1;
  CHECK_EQ(fi_send(ep, plain.start(), huge, plain.descriptor(), 0, &plain), -FI_EMSGSIZE);
  CHECK_EQ(fi_sendv(ep, cut.vector(), cut.descriptors(), cut.count(), 0, &cut), -FI_EINVAL);
  CHECK_EQ(fi_recvv(ep, cut.vector(), cut.descriptors(), cut.count(), 0, &cut), -FI_EINVAL);
  const fi_rma_iov ranges[] = {{remote.address, 1, remote.key},
                               {remote.address + 1, too_long - 1, remote.key}};
  const fi_msg_rma message{plain.vector(), plain.descriptors(), 1, 0, ranges, 2, &plain, 0};
  CHECK_EQ(fi_writemsg(ep, &message, 0), -FI_EINVAL);

  connection.expect_working();
  target.expect("");
}

Test(msg_mistakes, a_message_longer_than_its_receive_fails_on_both_sides) {
  require_ib_transport();
  Network network;
  Connection bystander(network);
  Region in(network.b, 100);
  Region out(network.a, 101);
  Connection connection(network);
  const std::string bytes = out.fill();
  in.post_receive(connection.server.ep());
  out.post_send(connection.client.ep());
  CHECK(network.b.tx().take(&in).error != 0);
  CHECK(network.a.tx().take(&out).error != 0);
  CHECK(in.holds("") || in.holds(bytes.substr(0, in.size())));
  connection.expect_ended();
  bystander.expect_working();
}
