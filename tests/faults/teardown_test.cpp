// Live objects closed in every order, and endpoints closed at every moment.
#include <arpa/inet.h>
#include <criterion/criterion.h>
#include <rdma/fi_errno.h>

#include <initializer_list>

#include "faults/support/audit.hpp"
#include "faults/support/conversation.hpp"
#include "faults/support/errand.hpp"
#include "faults/support/sweep.hpp"
#include "support/ports.hpp"

using namespace faults;
using wrapper::Fault;

namespace {

enum Part : uint8_t { Fabric, Eq, Domain, Cq, Av, Counter, Region, Listener, Endpoint, Server };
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

int try_close_part(Site& site, Part part) {
  if (part == Fabric) return site.fabric.try_close();
  if (part == Eq) return site.eq.try_close();
  if (part == Domain) return site.domain.try_close();
  if (part == Cq) return site.cq.try_close();
  if (part == Av) return site.av.try_close();
  return part == Counter ? site.counter.try_close() : site.endpoint.try_close();
}

std::list<Errand> start_errands(const Target& target) {
  std::list<Errand> errands;
  for (const Protocol& protocol : {kStream, kPieces, kLargeRma, kAtomic}) {
    errands.emplace_back(target, protocol, errands.size());
  }
  return errands;
}

void close_rdm_graph(const Graph& graph, const Parts& order, const Echo& echo) {
  char memory[64];
  Site site;
  Owned<fid_mr> region;
  Owned<fid_pep> listener;
  site.register_memory(region, memory, sizeof memory);
  if (!is_testing_shared_memory()) site.listen(listener, find_entry({.type = FI_EP_MSG}).get());
  const Target target(site, echo.contact());
  expect_success(target, kInline);
  const std::list<Errand> errands = start_errands(target);
  for (int i = 0; i < 4; ++i) poll_all();
  close_in_order(graph, order, [&](Part part) {
    if (part == Region) return region.try_close();
    return part == Listener ? listener.try_close() : try_close_part(site, part);
  });
}

void close_msg_graph(const Graph& graph, const Parts& order) {
  Site site({.type = FI_EP_MSG});
  Conversation talk(site, site);
  CHECK(talk.attempt());
  talk.leave_work_in_flight();
  close_in_order(graph, order, [&](Part part) {
    if (part == Region) return talk.client.region.try_close() | talk.server.region.try_close();
    if (part == Endpoint) return talk.client.endpoint.try_close();
    if (part == Server) return talk.server.endpoint.try_close();
    return part == Listener ? talk.listener.try_close() : try_close_part(site, part);
  });
}

// Each change of a connection's state comes with a call, so closing after each call meets them all.
template <Part kFirst>
void interrupt_rdm(Fault& fault) {
  Site client;
  Echo echo;
  std::list<Errand> errands = start_errands(Target(client, echo.contact()));
  wrapper::arm(&fault);
  wait_until("the moment to close", [&] {
    bool are_over = true;
    for (const Errand& errand : errands) are_over = are_over && errand.is_over();
    return are_over || fault.has_struck;
  });
  wrapper::arm(nullptr);
  if (kFirst == Server) {
    echo.site().endpoint.close();
    for (Errand& errand : errands) finish(errand, [] { return true; });
    return;
  }
  client.endpoint.close();
  Site next;
  expect_success(Target(next, echo.contact()), kEager);
}

template <Part kFirst>
void interrupt_msg(Fault& fault) {
  Site client({.type = FI_EP_MSG});
  Site server({.host = host_of(1), .type = FI_EP_MSG});
  Conversation talk(client, server);
  wrapper::arm(&fault);
  CHECK(talk.attempt([&] { return fault.has_struck.load(); }) || fault.has_struck);
  wrapper::arm(nullptr);
  (kFirst == Server ? talk.server : talk.client).close();
  // This closes the other end while it is disconnecting.
  CHECK(talk.attempt());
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
    Site site;
    Contact nobody{site.name()};
    CHECK_EQ(inet_pton(AF_INET, "192.0.2.200", &nobody.name.v4.sin_addr), 1);
    Errand errand(Target(site, nobody), kRendezvous);
    wait_until("the send", [&] { return site.posted == 2; });
    CHECK(!errand.is_over());
    site.endpoint.close();
  }
  audit.expect_no_trace();
}
