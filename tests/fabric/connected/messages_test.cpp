// Messages on FI_EP_MSG, with a receive queue of its own or a shared one.
#include <criterion/criterion.h>
#include <rdma/fi_errno.h>

#include <cstdlib>
#include <cstring>
#include <list>

#include "fabric/connected/endpoints.hpp"
#include "support/ports.hpp"

using namespace connected;

namespace {

constexpr uint64_t kData = 0xfedc1234;

// Checks one message into a roomy receive.
void expect_delivery(Connection& connection, const std::string& bytes, bool has_data,
                     Callback<ssize_t(fid_ep*)> send, Where where = Where::current()) {
  const Note note(where);
  Region in(connection.server.host, bytes.size() + 8);
  in.post_receive(connection.server.ep());
  CHECK_EQ(send(connection.client.ep()), 0);
  const Completion completion = in.expect_received(bytes, has_data ? FI_REMOTE_CQ_DATA : 0);
  if (has_data) CHECK_EQ(completion.data, kData);
}

// Spoils the source as soon as the call returns.
void expect_injection(Connection& connection, size_t size, bool has_data,
                      Callback<ssize_t(fid_ep*, void*)> inject, Where where = Where::current()) {
  const auto send = [&](fid_ep* ep) {
    std::string source = pattern(size, size);
    const ssize_t status = inject(ep, source.data());
    source.assign(size, '!');
    return status;
  };
  expect_delivery(connection, pattern(size, size), has_data, send, where);
}

// Sends numbers, far more than a queue holds, and checks their order.
void stream(Connection& connection, Callback<ssize_t(uint64_t&)> send) {
  constexpr size_t kWindow = 32;
  const size_t count = (2 * connection.client.host.info->tx_attr->size) + kWindow;
  std::list<Region> window;
  for (size_t i = 0; i < kWindow; ++i) window.emplace_back(connection.server.host, sizeof count);
  for (uint64_t first = 0; first < count; first += kWindow) {
    for (Region& in : window) in.post_receive(connection.server.ep());
    uint64_t number = first;
    for (; number < first + kWindow; ++number) {
      CHECK_EQ(retry_while_busy([&] { return send(number); }), 0);
    }
    number = first;
    for (Region& in : window) {
      in.expect_received({reinterpret_cast<const char*>(&number), sizeof number});
      ++number;
    }
  }
}

}  // namespace

Test(msg_transfers, every_call_carries_its_bytes_and_its_data) {
  Network network;
  Connection connection(network);
  for (const size_t size : {size_t{1}, size_t{256}, size_t{257}, size_t{4097}, kMiB + 1}) {
    const Note note("size", size);
    Region out(network.a, size);
    const std::string bytes = out.fill();
    expect_delivery(connection, bytes, false, [&](fid_ep* ep) {
      return fi_send(ep, out.start(), size, out.descriptor(), 0, &out);
    });
    out.expect_sent();
    if (network.a.info->domain_attr->cq_data_size == 0) {
      CHECK_EQ(
          fi_senddata(connection.client.ep(), out.start(), size, out.descriptor(), kData, 0, &out),
          -FI_EOPNOTSUPP);
      continue;
    }
    expect_delivery(connection, bytes, true, [&](fid_ep* ep) {
      return fi_senddata(ep, out.start(), size, out.descriptor(), kData, 0, &out);
    });
    out.expect_sent();
    const fi_msg message = out.message(0, kData);
    for (const uint64_t flags : {uint64_t{0}, uint64_t{FI_REMOTE_CQ_DATA}}) {
      expect_delivery(connection, bytes, flags != 0,
                      [&](fid_ep* ep) { return fi_sendmsg(ep, &message, flags); });
      out.expect_sent();
    }
  }

  int context = 0;
  expect_delivery(connection, "", false,
                  [&](fid_ep* ep) { return fi_send(ep, nullptr, 0, nullptr, 0, &context); });
  network.a.tx().expect_done(&context, FI_MSG | FI_SEND);
}

Test(msg_transfers, injects_need_no_registration_and_free_the_buffer_at_once) {
  Network network;
  Connection connection(network);
  for (const size_t size : {size_t{0}, size_t{1}, network.a.info->tx_attr->inject_size}) {
    const Note note("size", size);
    expect_injection(connection, size, false,
                     [&](fid_ep* ep, void* source) { return fi_inject(ep, source, size, 0); });
    if (network.a.info->domain_attr->cq_data_size != 0) {
      expect_injection(connection, size, true, [&](fid_ep* ep, void* source) {
        return fi_injectdata(ep, source, size, kData, 0);
      });
    }

    // Unlike the calls, the flag leaves the completion.
    int context = 0;
    expect_injection(connection, size, false, [&](fid_ep* ep, void* source) {
      const iovec parts[] = {{source, size / 2},
                             {static_cast<char*>(source) + (size / 2), size - (size / 2)}};
      void* descriptors[2] = {};
      const fi_msg message{parts, descriptors, 2, 0, &context, 0};
      return fi_sendmsg(ep, &message, FI_INJECT | FI_COMPLETION);
    });
    network.a.tx().expect_done(&context, FI_MSG | FI_SEND);
  }
}

Test(msg_transfers, vectors_gather_and_scatter_at_different_cuts) {
  Network network;
  Connection connection(network);
  for (const size_t size : {size_t{40}, size_t{20000}}) {
    const Note note("size", size);
    Region out(network.a, size, FI_SEND, {1, 9, size - 7});
    const std::string bytes = out.fill();
    Region first(network.b, size + 5, FI_RECV, {3, size / 2, size - 1});
    Region second(network.b, size, FI_RECV, {size / 3});
    fid_ep* server = connection.server.ep();
    CHECK_EQ(fi_recvv(server, first.vector(), first.descriptors(), first.count(), 0, &first), 0);
    const fi_msg receive = second.message();
    CHECK_EQ(fi_recvmsg(server, &receive, 0), 0);

    fid_ep* client = connection.client.ep();
    CHECK_EQ(fi_sendv(client, out.vector(), out.descriptors(), out.count(), 0, &out), 0);
    out.expect_sent();
    const fi_msg send = out.message();
    CHECK_EQ(fi_sendmsg(client, &send, 0), 0);
    out.expect_sent();
    first.expect_received(bytes);
    second.expect_received(bytes);
  }
}

Test(msg_transfers, a_receive_may_come_before_the_connection_or_after_the_message) {
  require_ib_transport();
  Network network;
  Region at_client(network.a, 300);
  Region at_server(network.b, 300);
  Region from_client(network.a, 300);
  Region from_server(network.b, 300);
  Endpoint client(network.a, network.listener.name());
  at_client.post_receive(client.ep());
  Endpoint server(network.b, request_from(client, network.listener));
  at_server.post_receive(server.ep());

  // The client speaks before the server has read its own event.
  network.b.events.set_paused(true);
  CHECK_EQ(server.accept(), 0);
  client.expect_connected();
  const std::string question = from_client.fill();
  from_client.post_send(client.ep());
  network.b.events.set_paused(false);
  server.expect_connected();
  at_server.expect_received(question);
  from_client.expect_sent();

  const std::string early = from_client.fill();
  from_client.post_send(client.ep());
  const std::string answer = from_server.fill();
  from_server.post_send(server.ep());
  at_client.expect_received(answer);
  from_server.expect_sent();
  at_server.post_receive(server.ep());
  at_server.expect_received(early);
  from_client.expect_sent();
}

Test(msg_transfers, sends_without_completions_never_clog_the_queue) {
  Network network;
  Connection connection(network.a, network.listener, {.transmit_flags = FI_SELECTIVE_COMPLETION});
  fid_ep* ep = connection.client.ep();
  stream(connection, [&](uint64_t& number) { return fi_inject(ep, &number, sizeof number, 0); });
  stream(connection, [&](uint64_t& number) {
    const iovec part{&number, sizeof number};
    void* descriptor = nullptr;
    const fi_msg message{&part, &descriptor, 1, 0, &number, 0};
    return fi_sendmsg(ep, &message, FI_INJECT);
  });

  Region silent(network.a, 1000);
  expect_delivery(connection, silent.fill(), false, [&](fid_ep*) {
    return fi_send(ep, silent.start(), silent.size(), silent.descriptor(), 0, &silent);
  });
  Region out(network.a, 1000);
  const fi_msg message = out.message();
  expect_delivery(connection, out.fill(), false,
                  [&](fid_ep*) { return fi_sendmsg(ep, &message, FI_COMPLETION); });
  out.expect_sent();
  CHECK_EQ(network.a.tx().untaken(), 0);
}

Test(msg_transfers, a_full_receive_queue_says_try_again) {
  Network network;
  Region in(network.b, 8);
  Connection connection(network);
  const size_t promised = network.b.info->rx_attr->size;
  const auto post = [&] {
    return fi_recv(connection.server.ep(), in.start(), in.size(), in.descriptor(), 0, &in);
  };
  size_t posted = 0;
  while (posted <= 4 * promised && post() == 0) ++posted;
  CHECK_LE(promised, posted);
  CHECK_EQ(post(), -FI_EAGAIN);

  CHECK_EQ(fi_inject(connection.client.ep(), "12345678", 8, 0), 0);
  in.expect_received("12345678");
  CHECK_EQ(post(), 0);
}

Test(msg_transfers, connections_draw_on_a_shared_receive_context) {
  if (is_under_irdma_profile()) {
    support::skip("the irdma profile has no shared receive queues");
  }
  constexpr size_t kConnections = 3;
  Node a(for_verbs());
  Node b(for_verbs(FI_EP_MSG, {.port = 1, .shares_receives = true}));
  Listener listener(b);
  std::list<Region> buffers;
  Owned<fid_ep> shared;
  CHECK_EQ(fi_srx_context(b.domain.get(), b.info->rx_attr, shared.out(), nullptr), 0);
  for (size_t i = 0; i < 3 * kConnections; ++i) {
    buffers.emplace_back(b, 700).post_receive(shared.get());
  }

  std::list<Connection> connections;
  for (size_t i = 0; i < kConnections; ++i) {
    connections.emplace_back(a, listener, EndpointOptions{},
                             EndpointOptions{.receive_context = shared.get()});
  }
  if (!is_testing_other_provider()) CHECK_EQ(shared.try_close(), -FI_EBUSY);

  // The end of one connection must cost the others no buffer.
  while (!connections.empty()) {
    for (Connection& connection : connections) {
      Region out(a, 600);
      const std::string bytes = out.fill();
      out.post_send(connection.client.ep());
      buffers.front().expect_received(bytes);
      buffers.pop_front();
      out.expect_sent();
    }
    CHECK_EQ(fi_shutdown(connections.front().client.ep(), 0), 0);
    connections.front().expect_ended();
    connections.pop_front();
  }
  shared.close();
  poll_all();
  for (const Region& unused : buffers) unused.expect("");
}
