#include "fabric/connected/endpoints.hpp"
#include "support/user.hpp"

#include <rdma/fi_errno.h>

#include <cstdlib>
#include <cstring>

namespace connected {
namespace {

// fi_freeinfo will free it.
void* duplicate(const void* bytes, size_t length) {
  void* copy = std::malloc(length);
  CHECK(copy != nullptr);
  return std::memcpy(copy, bytes, length);
}

void send_one(Endpoint& sender, Endpoint& receiver) {
  Region out(sender.host, 1000);
  Region in(receiver.host, 1000);
  const std::string bytes = out.fill();
  in.post_receive(receiver.ep());
  out.post_send(sender.ep());
  in.expect_received(bytes);
  out.expect_sent();
}

}  // namespace

Listener::Listener(Node& owner, std::optional<Address> address) : host(owner) {
  CHECK_EQ(fi_passive_ep(host.fabric.get(), host.info.get(), pep_.out(), nullptr), 0);
  if (address) CHECK_EQ(fi_setname(pep_.fid(), &address->any, address->length()), 0);
  CHECK_EQ(fi_pep_bind(pep(), host.events.handle().fid(), 0), 0);
  CHECK_EQ(fi_listen(pep()), 0);
}

Event Listener::next_request(Where where) {
  Event request = host.events.expect(FI_CONNREQ, pep_.fid(), where);
  CHECK(request.info.get() != nullptr && request.info->handle != nullptr);
  return request;
}

int Listener::reject(const Event& request, const std::string& data) const {
  return fi_reject(pep(), request.info->handle, data.data(), data.size());
}

Info info_towards(const Node& host, const Address& destination) {
  const Info hints = hints_for(host.options);
  Address source = Address::from(host.info->src_addr, host.info->src_addrlen);
  source.v4.sin_port = 0;  // Where IPv6 has its port too.
  hints->src_addr = duplicate(&source.any, source.length());
  hints->src_addrlen = source.length();
  hints->dest_addr = duplicate(&destination.any, destination.length());
  hints->dest_addrlen = destination.length();
  return get_info(hints);
}

Endpoint::Endpoint(Node& owner, const Address& destination, const EndpointOptions& options)
    : host(owner), destination_(destination) {
  open(info_towards(host, destination).get(), options);
}

Endpoint::Endpoint(Node& owner, const Event& request, const EndpointOptions& options)
    : host(owner) {
  open(request.info.get(), options);
}

void Endpoint::open(fi_info* info, const EndpointOptions& options) {
  if (options.receive_context != nullptr) info->ep_attr->rx_ctx_cnt = FI_SHARED_CONTEXT;
  support::add_locked_memory_for_endpoint();
  CHECK_EQ(fi_endpoint(host.domain.get(), info, endpoint_.out(), this), 0);
  CHECK_EQ(fi_ep_bind(ep(), host.events.handle().fid(), 0), 0);
  fid_t cq = host.tx().handle().fid();
  CHECK_EQ(fi_ep_bind(ep(), cq, FI_TRANSMIT | options.transmit_flags), 0);
  CHECK_EQ(fi_ep_bind(ep(), cq, FI_RECV), 0);
  if (options.receive_context != nullptr) {
    CHECK_EQ(fi_ep_bind(ep(), &options.receive_context->fid, 0), 0);
  }
  CHECK_EQ(fi_enable(ep()), 0);
}

Address Endpoint::peer() const {
  char bytes[FI_NAME_MAX];
  size_t length = sizeof bytes;
  CHECK_EQ(fi_getpeer(ep(), bytes, &length), 0);
  return Address::from(bytes, length);
}

int Endpoint::connect(const std::string& data) const {
  return fi_connect(ep(), &destination_.any, data.data(), data.size());
}

int Endpoint::accept(const std::string& data) const {
  return fi_accept(ep(), data.data(), data.size());
}

std::string Endpoint::expect_connected(Where where) {
  return host.events.expect(FI_CONNECTED, fid(), where).data;
}

std::string Endpoint::expect_refused(Where where) {
  return host.events.expect_error(FI_ECONNREFUSED, fid(), where).data;
}

void Endpoint::expect_shutdown(Where where) { host.events.expect(FI_SHUTDOWN, fid(), where); }

Event request_from(const Endpoint& client, Listener& listener) {
  CHECK_EQ(client.connect(), 0);
  return listener.next_request();
}

void establish(Endpoint& client, Endpoint& server, Where where) {
  const Note note(where);
  CHECK_EQ(server.accept(), 0);
  CHECK_EQ(client.expect_connected(), "");
  CHECK_EQ(server.expect_connected(), "");
}

void exchange_messages(Endpoint& one, Endpoint& other, Where where) {
  const Note note(where);
  send_one(one, other);
  send_one(other, one);
}

Connection::Connection(Node& from, Listener& listener, const EndpointOptions& client_options,
                       const EndpointOptions& server_options)
    : client(from, listener.name(), client_options),
      server(listener.host, request_from(client, listener), server_options) {
  establish(client, server);
}

void Connection::expect_ended(Where where) {
  // verbs flushes a queue pair, and answers its peer, only when the application shuts it down.
  if (is_testing_other_provider()) {
    fi_shutdown(client.ep(), 0);
    fi_shutdown(server.ep(), 0);
  }
  client.expect_shutdown(where);
  server.expect_shutdown(where);
}

}  // namespace connected
