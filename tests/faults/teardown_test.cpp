// Live objects closed in every order, and endpoints closed at every moment.
#include <arpa/inet.h>
#include <criterion/criterion.h>
#include <rdma/fi_errno.h>

#include <initializer_list>

#include "faults/support/audit.hpp"
#include "faults/support/msg_connection.hpp"
#include "faults/support/round_trip.hpp"
#include "faults/support/sweep.hpp"
#include "support/contexts.hpp"
#include "support/ports.hpp"
#include "support/transfer.hpp"

using namespace faults;
using wrapper::Fault;

namespace {

enum Part : uint8_t {
  Fabric,
  Eq,
  Domain,
  Cq,
  Av,
  Counter,
  Region,
  Listener,
  Endpoint,
  Server,
  TransmitContext,
  ReceiveContext,
  TransmitCq,
  ReceiveCq
};
using Parts = std::vector<Part>;

struct Dependency {
  Part part;
  Parts users;
};
using Graph = std::vector<Dependency>;

bool contains(const Parts& parts, Part wanted) {
  for (const Part part : parts) {
    if (part == wanted) return true;
  }
  return false;
}

bool is_busy(const Dependency& object, const Parts& closed) {
  for (const Part user : object.users) {
    if (!contains(closed, user)) return true;
  }
  return false;
}

// A close that gives -FI_EBUSY changes nothing, so all orders with retries come down to the orders
// of the closes that succeed. Between those, every refusal that any order could meet is provoked.
void add_orders(const Graph& graph, Parts& closed, std::vector<Parts>& orders) {
  if (closed.size() == graph.size()) orders.push_back(closed);
  for (const Dependency& object : graph) {
    if (contains(closed, object.part) || is_busy(object, closed)) continue;
    closed.push_back(object.part);
    add_orders(graph, closed, orders);
    closed.pop_back();
  }
}

std::vector<Parts> chosen_orders(const Graph& graph) {
  Parts closed;
  std::vector<Parts> all;
  add_orders(graph, closed, all);
  std::vector<Parts> chosen;
  for (const uint64_t nth : choose(all.size(), 5)) chosen.push_back(all[nth - 1]);
  report_count("orders of closing", chosen.size());
  return chosen;
}

void close_in_order(const Graph& graph, const Parts& order, Callback<int(Part)> try_close) {
  std::string text = "closing in the order";
  for (const Part part : order) text += " " + std::to_string(part);
  const Note note(text);
  Parts closed;
  for (const Part next : order) {
    for (const Dependency& object : graph) {
      const Note busy("part", object.part);
      if (is_busy(object, closed)) CHECK_EQ(try_close(object.part), -FI_EBUSY);
    }
    const Note free("part", next);
    CHECK_EQ(try_close(next), 0);
    closed.push_back(next);
    poll_all();
  }
}

int try_close_part(FaultNode& node, Part part) {
  if (part == Fabric) return node.fabric.try_close();
  if (part == Eq) return node.events.handle().try_close();
  if (part == Domain) return node.domain.try_close();
  if (part == Cq) return node.tx().handle().try_close();
  if (part == Av) return node.av.try_close();
  return part == Counter ? node.counter.try_close() : node.endpoint.try_close();
}

std::list<RoundTrip> start_round_trips(const Target& target) {
  std::list<RoundTrip> round_trips;
  for (const Protocol& protocol : {kStream, kPieces, kLargeRma, kAtomic}) {
    round_trips.emplace_back(target, protocol, round_trips.size());
  }
  return round_trips;
}

void close_rdm_graph(const Graph& graph, const Parts& order, const Echo& echo) {
  char memory[64];
  FaultNode node;
  Owned<fid_mr> region;
  Owned<fid_pep> listener;
  node.register_memory(region, memory, sizeof memory);
  if (!is_testing_shared_memory()) node.listen(listener, find_entry({.type = FI_EP_MSG}).get());
  const Target target(node, echo.contact());
  expect_success(target, kInline);
  const std::list<RoundTrip> round_trips = start_round_trips(target);
  for (int i = 0; i < 4; ++i) poll_all();
  close_in_order(graph, order, [&](Part part) {
    if (part == Region) return region.try_close();
    return part == Listener ? listener.try_close() : try_close_part(node, part);
  });
}

// Those are discarded with their endpoints, so their completions are left unread.
std::list<Send> start_sends(Node& sender, fi_addr_t destination, Node& receiver,
                            std::list<Receive>& receives) {
  sender.set_polling(Polling::ProgressOnly);
  receiver.set_polling(Polling::ProgressOnly);
  std::list<Send> sends;
  for (const Protocol& protocol : {kStream, kPieces, kRendezvous}) {
    sends.emplace_back(sender, destination, Message{.size = protocol.size});
    if (receives.size() < 2) receives.emplace_back(receiver, Wanted{.size = protocol.size});
  }
  poll_all();
  return sends;
}

// The contexts are the two halves of one worker. Each has transfers with `far` under way.
void close_scalable_graph(const Graph& graph, const Parts& order) {
  Scalable node(1);
  Context sender(node, FI_TRANSMIT, 0);
  Context receiver(node, FI_RECV, 0);
  Node far({.port = 1, .separate_cqs = true});
  const fi_addr_t back = far.insert(node.name());
  std::list<Receive> incoming;
  std::list<Receive> outgoing;
  flush(far, back, receiver);
  const std::list<Send> sends = start_sends(sender, node.insert(far.name()), far, outgoing);
  const std::list<Send> answers = start_sends(far, back, receiver, incoming);
  close_in_order(graph, order, [&](Part part) {
    if (part == TransmitContext) return sender.endpoint.try_close();
    if (part == ReceiveContext) return receiver.endpoint.try_close();
    if (part == TransmitCq) return sender.tx().handle().try_close();
    if (part == ReceiveCq) return receiver.rx().handle().try_close();
    if (part == Server) return far.endpoint.try_close();
    return part == Av ? node.av.try_close() : node.endpoint.try_close();
  });
}

void close_shared_graph(const Graph& graph, const Parts& order) {
  SharedReceives node;
  Owned<fid_stx> transmit_context;
  CHECK_EQ(fi_stx_context(node.domain.get(), nullptr, transmit_context.out(), nullptr), 0);
  Member first(node, {node.endpoint.fid(), transmit_context.fid()});
  Member second(node, {node.endpoint.fid()});
  std::list<Receive> receives;
  const fi_addr_t there = node.insert(second.name());
  flush(first, there, node);
  const std::list<Send> sends = start_sends(first, there, node, receives);
  close_in_order(graph, order, [&](Part part) {
    if (part == TransmitContext) return transmit_context.try_close();
    if (part == ReceiveContext) return node.endpoint.try_close();
    if (part == Endpoint) return first.endpoint.try_close();
    if (part == Server) return second.endpoint.try_close();
    if (part == Domain) return node.domain.try_close();
    return part == Av ? node.av.try_close() : node.tx().handle().try_close();
  });
}

void close_msg_graph(const Graph& graph, const Parts& order) {
  FaultNode node({.type = FI_EP_MSG});
  MsgConnection connection(node, node);
  CHECK(connection.attempt());
  connection.leave_work_in_flight();
  close_in_order(graph, order, [&](Part part) {
    if (part == Region)
      return connection.client.region.try_close() | connection.server.region.try_close();
    if (part == Endpoint) return connection.client.endpoint.try_close();
    if (part == Server) return connection.server.endpoint.try_close();
    return part == Listener ? connection.listener.try_close() : try_close_part(node, part);
  });
}

// Each change of a connection's state comes with a call, so closing after each call meets them all.
template <Part kFirst>
void interrupt_rdm(Fault& fault) {
  FaultNode client;
  Echo echo;
  std::list<RoundTrip> round_trips = start_round_trips(Target(client, echo.contact()));
  wrapper::arm(&fault);
  wait_until("the moment to close", [&] {
    bool are_over = true;
    for (const RoundTrip& round_trip : round_trips) are_over = are_over && round_trip.is_over();
    return are_over || fault.has_struck;
  });
  wrapper::arm(nullptr);
  if (kFirst == Server) {
    echo.node().endpoint.close();
    for (RoundTrip& round_trip : round_trips) finish(round_trip, [] { return true; });
    return;
  }
  client.endpoint.close();
  FaultNode next;
  expect_success(Target(next, echo.contact()), kEager);
}

template <Part kFirst>
void interrupt_msg(Fault& fault) {
  FaultNode client({.type = FI_EP_MSG});
  FaultNode server({.host = host_of(1), .type = FI_EP_MSG});
  MsgConnection connection(client, server);
  wrapper::arm(&fault);
  CHECK(connection.attempt([&] { return fault.has_struck.load(); }) || fault.has_struck);
  wrapper::arm(nullptr);
  (kFirst == Server ? connection.server : connection.client).close();
  // This closes the other end while it is disconnecting.
  CHECK(connection.attempt());
}

constexpr auto kCalls = wrapper::Points::Calls;
constexpr auto kStall = wrapper::Action::Stall;
constexpr Sweep kInterruptions[] = {
    {"RDM connector closes", interrupt_rdm<Endpoint>, kCalls, 3, kStall},
    {"RDM acceptor closes", interrupt_rdm<Server>, kCalls, 3, kStall},
    {"MSG connector closes", interrupt_msg<Endpoint>, kCalls, 3, kStall},
    {"MSG acceptor closes", interrupt_msg<Server>, kCalls, 3, kStall}};

}  // namespace

Test(teardown, rdm_objects_in_any_order) {
  Graph graph = {{Fabric, {Eq, Domain, Listener}},
                 {Eq, {Domain, Listener}},
                 {Domain, {Cq, Av, Counter, Region, Endpoint}},
                 {Cq, {Endpoint}},
                 {Av, {Endpoint}},
                 {Counter, {Endpoint}},
                 {Region, {}},
                 {Listener, {}},
                 {Endpoint, {}}};
  // The node-local domain has no passive endpoints.
  if (is_testing_shared_memory()) {
    std::erase_if(graph, [](const Dependency& object) { return object.part == Listener; });
    for (Dependency& object : graph) std::erase(object.users, Listener);
  }
  const Audit audit;
  {
    const Echo echo;
    for (const Parts& order : chosen_orders(graph)) close_rdm_graph(graph, order, echo);
  }
  audit.expect_no_trace();
}

Test(teardown, scalable_objects_in_any_order) {
  load_provider();
  const Graph graph = {{Av, {Endpoint}},
                       {Endpoint, {TransmitContext, ReceiveContext}},
                       {TransmitCq, {TransmitContext}},
                       {ReceiveCq, {ReceiveContext}},
                       {TransmitContext, {}},
                       {ReceiveContext, {}},
                       {Server, {}}};
  const Audit audit;
  for (const Parts& order : chosen_orders(graph)) close_scalable_graph(graph, order);
  audit.expect_no_trace();
}

Test(teardown, shared_contexts_in_any_order) {
  load_provider();
  const Graph graph = {{Domain, {Cq, Av, TransmitContext, ReceiveContext, Endpoint, Server}},
                       {Cq, {Endpoint, Server}},
                       {Av, {Endpoint, Server}},
                       {TransmitContext, {Endpoint}},
                       {ReceiveContext, {Endpoint, Server}},
                       {Endpoint, {}},
                       {Server, {}}};
  const Audit audit;
  for (const Parts& order : chosen_orders(graph)) close_shared_graph(graph, order);
  audit.expect_no_trace();
}

Test(teardown, msg_objects_in_any_order) {
  require_device();
  const Graph graph = {{Fabric, {Eq, Domain, Listener}},
                       {Eq, {Listener, Endpoint, Server}},
                       {Domain, {Cq, Region, Endpoint, Server}},
                       {Cq, {Endpoint, Server}},
                       {Region, {}},
                       {Listener, {}},
                       {Endpoint, {}},
                       {Server, {}}};
  const Audit audit;
  for (const Parts& order : chosen_orders(graph)) {
    close_msg_graph(graph, order);
    audit.expect_nothing_held();
  }
  audit.expect_no_trace();
}

Test(teardown, an_endpoint_at_any_moment) {
  run_sweeps(std::span(kInterruptions).first(is_testing_shared_memory() ? 2 : 4));
}

Test(teardown, an_endpoint_whose_address_never_resolves) {
  require_guest_network();
  const Audit audit;
  {
    FaultNode node;
    Contact nobody{node.name()};
    CHECK_EQ(inet_pton(AF_INET, "192.0.2.200", &nobody.name.v4.sin_addr), 1);
    RoundTrip round_trip(Target(node, nobody), kRendezvous);
    wait_until("the send", [&] { return node.posted == 2; });
    CHECK(!round_trip.is_over());
    node.endpoint.close();
  }
  audit.expect_no_trace();
}
