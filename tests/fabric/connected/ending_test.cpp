// Ending a connection or a request. An event too many fails a test when its EQ is destroyed; the
// last connection of each test gives such an event the time to arrive.
#include <criterion/criterion.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_errno.h>
#include <unistd.h>

#include <cstdlib>
#include <list>

#include "fabric/connected/endpoints.hpp"
#include "support/peer_process.hpp"
#include "support/ports.hpp"

using namespace connected;

namespace {

void await_unread_event(EventQueue& events) {
  wait_until("an event", [&] {
    uint32_t type = 0;
    EventBuffer buffer{};
    return fi_eq_read(events.get(), &type, &buffer, sizeof buffer, FI_PEEK) > 0;
  });
}

// The two sides may disagree on whether the connection was ever up.
void expect_terminal_event(Endpoint& endpoint) {
  Event event = endpoint.host.events.take(endpoint.fid());
  if (event.type == FI_CONNECTED) event = endpoint.host.events.take(endpoint.fid());
  CHECK(event.error != 0 || event.type == FI_SHUTDOWN);
}

}  // namespace

Test(ending, shutdown_gives_each_side_one_event_and_cancels_its_receives) {
  Network network;
  std::list<Connection> ended;
  for (const std::string callers : {"c", "s", "cs", "ccs"}) {
    const Note note("shut down by " + callers);
    Connection& connection = ended.emplace_back(network);
    connection.expect_working();
    Region at_client(network.a, 64);
    Region at_server(network.b, 64);
    at_client.post_receive(connection.client.ep());
    at_server.post_receive(connection.server.ep());
    for (const char caller : callers) {
      CHECK_EQ(fi_shutdown((caller == 'c' ? connection.client : connection.server).ep(), 0), 0);
    }
    connection.expect_ended();
    network.a.tx().expect_error(&at_client, FI_ECANCELED);
    network.b.tx().expect_error(&at_server, FI_ECANCELED);
    at_client.expect("");
    CHECK_EQ(fi_shutdown(connection.server.ep(), 0), 0);
  }
  Connection(network).expect_working();
}

Test(ending, what_was_sent_before_a_shutdown_stays_readable) {
  Network network;
  Connection connection(network);
  Region in(network.b, 500);
  Region unused(network.a, 500);
  Region out(network.a, 500);
  const std::string bytes = out.fill();
  network.b.tx().set_polling(Polling::Paused);
  in.post_receive(connection.server.ep());
  unused.post_receive(connection.client.ep());
  out.post_send(connection.client.ep());
  out.expect_sent();

  // fi_cm(3): all cancelled completions are written before fi_shutdown returns.
  CHECK_EQ(fi_shutdown(connection.client.ep(), 0), 0);
  if (!is_testing_other_provider()) {
    network.a.tx().poll();
    CHECK(network.a.tx().has(&unused));
  }
  network.a.tx().expect_error(&unused, FI_ECANCELED);
  connection.expect_ended();
  network.b.tx().set_polling(Polling::Read);
  in.expect_received(bytes);
}

Test(ending, closing_tells_the_peer_and_leaves_nothing_in_shared_queues) {
  Network network;
  Connection bystander(network);
  Connection connection(network);
  Region discarded(network.a, 64);
  discarded.post_receive(connection.client.ep());
  CHECK_EQ(network.a.events.handle().try_close(), -FI_EBUSY);
  CHECK_EQ(network.a.tx().handle().try_close(), -FI_EBUSY);
  CHECK_EQ(network.a.domain.try_close(), -FI_EBUSY);
  connection.client.close();
  connection.server.expect_shutdown();

  // An unread event would point at a closed endpoint.
  Connection hasty(network);
  network.a.events.set_paused(true);
  CHECK_EQ(fi_shutdown(hasty.client.ep(), 0), 0);
  hasty.server.expect_shutdown();
  hasty.client.close();
  network.a.events.set_paused(false);

  network.listener.handle().close();
  bystander.expect_working();
  discarded.expect("");
}

Test(ending, a_peer_that_exits_without_closing_gives_one_event) {
  require_device();
  PeerProcess peer([](Channel& parent) {
    Node host(for_verbs());
    Endpoint client(host, parent.exchange({}));
    CHECK_EQ(client.connect(), 0);
    client.expect_connected();
    parent.meet();
    _exit(EXIT_SUCCESS);
  });
  Network network;
  peer.exchange(network.listener.name());
  Endpoint server(network.b, network.listener.next_request());
  CHECK_EQ(server.accept(), 0);
  server.expect_connected();
  peer.meet();
  server.expect_shutdown();
  Connection(network).expect_working();
}

Test(ending, a_client_that_gives_up_leaves_a_request_that_is_safe_to_answer) {
  Network network;
  Endpoint first(network.a, network.listener.name());
  Endpoint second(network.a, network.listener.name());
  const Event to_accept = request_from(first, network.listener);
  const Event to_reject = request_from(second, network.listener);
  Endpoint server(network.b, to_accept);
  first.close();
  second.close();

  if (server.accept() == 0) {
    expect_terminal_event(server);
  } else {
    server.close();
  }
  // Whether this still reaches anybody depends on a race.
  network.listener.reject(to_reject);
  Connection(network).expect_working();
}

Test(ending, a_request_outlives_its_listener) {
  Network network;
  Listener doomed(network.b);
  Endpoint accepted(network.a, doomed.name());
  Endpoint rejected(network.a, doomed.name());
  Endpoint late(network.a, doomed.name());
  const Event to_accept = request_from(accepted, doomed);
  const Event to_reject = request_from(rejected, doomed);
  doomed.handle().close();

  Endpoint server(network.b, to_accept);
  establish(accepted, server);
  exchange_messages(accepted, server);
  // fi_reject needs some passive endpoint.
  CHECK_EQ(network.listener.reject(to_reject, "gone"), 0);
  CHECK(rejected.expect_refused().starts_with("gone"));
  CHECK_EQ(late.connect(), 0);
  late.expect_refused();
}

// ofi_rxm rejects after closing the endpoint that it could not set up.
Test(ending, a_request_outlives_an_endpoint_made_from_it) {
  Network network;
  Endpoint accepted(network.a, network.listener.name());
  Endpoint rejected(network.a, network.listener.name());
  const Event to_accept = request_from(accepted, network.listener);
  const Event to_reject = request_from(rejected, network.listener);
  Endpoint(network.b, to_accept).close();
  Endpoint(network.b, to_reject).close();

  Endpoint server(network.b, to_accept);
  establish(accepted, server);
  exchange_messages(accepted, server);
  CHECK_EQ(network.listener.reject(to_reject, "no room"), 0);
  CHECK_EQ(rejected.expect_refused(), "no room");
}

Test(ending, closing_an_eq_rejects_its_unread_requests) {
  Network network;
  network.b.events.set_paused(true);
  std::list<Endpoint> clients;
  for (int i = 0; i < 3; ++i) {
    CHECK_EQ(clients.emplace_back(network.a, network.listener.name()).connect(), 0);
  }
  await_unread_event(network.b.events);

  CHECK_EQ(network.b.events.handle().try_close(), -FI_EBUSY);
  network.listener.handle().close();
  network.b.events.handle().close();
  for (Endpoint& client : clients) client.expect_refused();
}

Test(ending, an_unread_request_keeps_its_fabric_open_from_the_eq_of_another) {
  Node a(for_verbs());
  Node b(on_port(1, for_verbs()));
  b.events.set_paused(true);
  Owned<fid_fabric> fabric;
  Owned<fid_pep> listener;
  CHECK_EQ(fi_fabric(b.info->fabric_attr, fabric.out(), nullptr), 0);
  CHECK_EQ(fi_passive_ep(fabric.get(), b.info.get(), listener.out(), nullptr), 0);
  CHECK_EQ(fi_pep_bind(listener.get(), b.events.handle().fid(), 0), 0);
  CHECK_EQ(fi_listen(listener.get()), 0);
  Endpoint client(a, name_of(listener.fid()));
  CHECK_EQ(client.connect(), 0);
  await_unread_event(b.events);

  listener.close();
  CHECK_EQ(fabric.try_close(), -FI_EBUSY);
  b.events.handle().close();
  client.expect_refused();
  fabric.close();
}
