#include "faults/support/msg_connection.hpp"

#include <rdma/fi_errno.h>
#include <rdma/fi_rma.h>

#include "support/transfer.hpp"

namespace faults {
namespace {

using End = MsgConnection::End;

// The parts of an end's memory.
constexpr size_t kPart = 2000;
constexpr size_t kOut = 0;
constexpr size_t kIn = kPart;
constexpr size_t kExposed = 2 * kPart;
constexpr size_t kFetched = 3 * kPart;

// Null if it was refused, as on a connection that has just ended.
Ticket start_operation(End& end, uint64_t kind, const End& peer) {
  fid_ep* ep = end.endpoint.get();
  void* descriptor = fi_mr_desc(end.region.get());
  char* own = end.start;
  const auto remote = reinterpret_cast<uintptr_t>(peer.start + kExposed);
  const uint64_t key = fi_mr_key(peer.region.get());
  const auto call = [&](void* context) {
    if (kind == FI_RECV) return fi_recv(ep, own + kIn, kPart, descriptor, 0, context);
    if (kind == FI_SEND) return fi_send(ep, own + kOut, kPart, descriptor, 0, context);
    if (kind == FI_WRITE) return fi_write(ep, own, kPart, descriptor, 0, remote, key, context);
    return fi_read(ep, own + kFetched, kPart, descriptor, 0, remote, key, context);
  };
  Ticket ticket = nullptr;
  retry_while_busy([&] { return end.node.post(ticket, call); });
  return ticket;
}

std::string refill(End& end) {
  std::string bytes = pattern(fresh_seed(), kPart);
  bytes.copy(&end.memory[kOut], kPart);
  return bytes;
}

}  // namespace

MsgConnection::End::End(FaultNode& owner) : node(owner), memory(4 * kPart, '\0') {
  if (node.options.memory == Memory::Host) {
    node.register_memory(region, start, memory.size());
  } else {
    start = node.register_memory(region, device_range.emplace(start, memory.size()), start,
                                 memory.size());
  }
}

void MsgConnection::End::open(fi_info* entry) {
  insist("fi_endpoint",
         [&] { return fi_endpoint(node.domain.get(), entry, endpoint.out(), nullptr); });
  fid_ep* ep = endpoint.get();
  insist("binding the EQ", [&] { return fi_ep_bind(ep, node.events.handle().fid(), 0); });
  insist("binding the CQ",
         [&] { return fi_ep_bind(ep, node.tx().handle().fid(), FI_TRANSMIT | FI_RECV); });
  insist("fi_enable", [&] { return fi_enable(ep); });
}

// The next endpoint may get the same address, and must not inherit this one's events.
void MsgConnection::End::close() {
  if (endpoint.get() == nullptr) return;
  while (node.events.try_take(endpoint.fid())) continue;
  endpoint.close();
}

MsgConnection::MsgConnection(FaultNode& client_node, FaultNode& server_node)
    : client(client_node), server(server_node) {
  server_node.listen(listener, server_node.info.get());
}

MsgConnection::~MsgConnection() {
  while (listener.get() != nullptr && server.node.events.try_take(listener.fid())) continue;
  client.close();
  server.close();
}

bool MsgConnection::attempt() {
  return attempt([] { return false; });
}

bool MsgConnection::attempt(Callback<bool()> is_interrupted) {
  is_interrupted_ = &is_interrupted;
  client.close();
  server.close();
  const bool worked = connect() && send(client, server) && send(server, client) && write_and_read();
  is_interrupted_ = nullptr;
  return worked;
}

bool MsgConnection::wait(const char* what, Callback<bool()> is_done) {
  bool is_stopped = false;
  wait_until(what, [&] {
    is_stopped = (*is_interrupted_)();
    return is_stopped || is_done();
  });
  return !is_stopped;
}

bool MsgConnection::connect() {
  char name[FI_NAME_MAX];
  size_t size = sizeof name;
  CHECK_EQ(fi_getname(listener.fid(), name, &size), 0);
  const std::string label = std::to_string(++attempts_);
  client.open(client.node.info.get());
  insist("fi_connect",
         [&] { return fi_connect(client.endpoint.get(), name, label.data(), label.size()); });

  std::optional<Event> request;
  const auto is_answered = [&] {
    request = server.node.events.try_take(listener.fid());
    if (request) CHECK_EQ(-request->error, 0);
    if (request && request->data != label) {
      CHECK_EQ(fi_reject(listener.get(), request->info->handle, nullptr, 0), 0);
      request.reset();
    }
    return request || client.node.events.try_take(client.endpoint.fid());
  };
  return wait("a request or its failure", is_answered) && request && accept(*request) &&
         is_connected(client) && is_connected(server);
}

bool MsgConnection::accept(const Event& request) {
  server.open(request.info.get());
  if (fi_accept(server.endpoint.get(), nullptr, 0) == 0) return true;
  // This is refused if the failure has used the request up. Either way the client must hear.
  fi_reject(listener.get(), request.info->handle, nullptr, 0);
  CHECK(!is_connected(client));
  return false;
}

bool MsgConnection::is_connected(const End& end) {
  std::optional<Event> event;
  const auto has_event = [&] {
    event = end.node.events.try_take(end.endpoint.fid());
    return event.has_value();
  };
  return wait("a connection or its failure", has_event) && event && event->error == 0 &&
         event->type == FI_CONNECTED;
}

bool MsgConnection::succeeds(End& end, Ticket ticket) {
  std::optional<Outcome> outcome;
  const auto has_ended = [&] {
    outcome = end.node.take(ticket);
    return outcome.has_value();
  };
  return ticket != nullptr && wait("a completion", has_ended) && outcome && outcome->error == 0;
}

bool MsgConnection::send(End& from, End& to) {
  const std::string bytes = refill(from);
  Ticket receive = start_operation(to, FI_RECV, from);
  if (receive == nullptr || !succeeds(from, start_operation(from, FI_SEND, to)) ||
      !succeeds(to, receive)) {
    return false;
  }
  CHECK(to.memory.substr(kIn, kPart) == bytes);
  return true;
}

bool MsgConnection::write_and_read() {
  const std::string bytes = refill(client);
  if (!succeeds(client, start_operation(client, FI_WRITE, server)) ||
      !succeeds(client, start_operation(client, FI_READ, server))) {
    return false;
  }
  CHECK(client.memory.substr(kFetched, kPart) == bytes);
  return true;
}

void MsgConnection::leave_work_in_flight() {
  for (const uint64_t kind : {FI_RECV, FI_RECV, FI_SEND, FI_READ}) {
    CHECK(start_operation(client, kind, server) != nullptr);
    CHECK(start_operation(server, kind, client) != nullptr);
  }
}

}  // namespace faults
