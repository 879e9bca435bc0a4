// One call or allocation fails. The error is clean, nothing leaks, and the same objects then work.
#include <criterion/criterion.h>
#include <rdma/fi_rma.h>

#include "faults/support/msg_connection.hpp"
#include "faults/support/round_trip.hpp"
#include "faults/support/sweep.hpp"
#include "support/contexts.hpp"
#include "support/ports.hpp"
#include "support/transfer.hpp"

using namespace faults;
using wrapper::Fault;
using wrapper::Points;

namespace {

// A fault can give the echo two errors, the drop and then its receive, and each ends a try. The
// next may still meet the connection that the fault has doomed.
void persist(Callback<bool()> succeeds) {
  for (int tries = 1; !succeeds(); ++tries) {
    CHECK(wrapper::has_failed_a_call());
    CHECK_LE(tries, 3);
  }
}

void run_round_trips(FaultNode& client, Echo& echo, std::initializer_list<Protocol> protocols) {
  const Target target(client, echo.contact());
  for (const Protocol& protocol : protocols) {
    persist([&] { return attempt(target, echo, protocol) == 0; });
  }
}

void discovery(Fault& fault) {
  wrapper::arm(&fault);
  const FaultNode node({.type = FI_EP_MSG, .exposes_discovery = true});
  CHECK_EQ(Address::from(node.info->src_addr, node.info->src_addrlen).host(), host_of(0));
}

void rdm_from_the_start(Fault& fault) {
  wrapper::arm(&fault);
  FaultNode client;
  Echo echo;
  run_round_trips(client, echo, {kInline, kEager, kStream});
}

void once_connected(Fault& fault, std::initializer_list<Protocol> protocols) {
  FaultNode client;
  Echo echo;
  run_round_trips(client, echo, {kInline});
  wrapper::arm(&fault);
  run_round_trips(client, echo, protocols);
}

void rendezvous(Fault& fault) { once_connected(fault, {kRendezvous, kPieces}); }
void rma(Fault& fault) { once_connected(fault, {kSmallRma, kLargeRma}); }
void atomics(Fault& fault) { once_connected(fault, {kAtomic}); }

// One key names two regions in turn. The first is made before the device is open.
template <bool kHasOwnKeys>
void changing_regions(Fault& fault) {
  FaultNode client({.has_own_keys = kHasOwnKeys});
  FaultNode owner({.host = host_of(1), .has_own_keys = kHasOwnKeys});
  const fi_addr_t peer = client.insert(owner.name());
  const std::string out = pattern(fresh_seed(), kStream.size);
  std::string memories[] = {std::string(out.size(), '1'), std::string(out.size(), '2')};
  for (std::string& memory : memories) {
    Owned<fid_mr> region;
    owner.register_memory(region, memory.data(), memory.size());
    const uint64_t address = kHasOwnKeys ? 0 : reinterpret_cast<uintptr_t>(memory.data());
    const auto write = [&](void* context) {
      return fi_write(client.ep(), out.data(), out.size(), nullptr, peer, address,
                      fi_mr_key(region.get()), context);
    };
    persist([&] {
      Ticket ticket = nullptr;
      return retry_while_busy([&] { return client.post(ticket, write); }) == 0 &&
             client.await(ticket).error == 0;
    });
    CHECK(memory == out);
    memory.assign(out.size(), '.');
    if (&memory == memories) wrapper::arm(&fault);
  }
  CHECK(memories[0] == std::string(out.size(), '.'));
}

// Contexts open, and one closes before its partner.
void contexts(Fault& fault) {
  FaultNode peer({.host = host_of(1)});
  const NodeOptions options = {.caps = FI_MSG | FI_TAGGED, .wait = FI_WAIT_FD};
  Scalable scalable(2, options, find_entry({}));
  SharedReceives shared(options, find_entry({}));
  wrapper::arm(&fault);
  const Member member(shared, {shared.endpoint.fid()});
  Context receiver(scalable, FI_RECV, 0);
  {
    Context sender(scalable, FI_TRANSMIT, 0);
    const fi_addr_t there = scalable.insert(peer.name());
    persist([&] {
      return retry_while_busy(
                 [&] { return fi_send(sender.ep(), nullptr, 0, nullptr, there, &sender); }) == 0 &&
             sender.tx().take(&sender).error == 0;
    });
    sender.tx().take_all();
  }
  receiver.rx().take_all();
}

void automatic_progress(Fault& fault) {
  FaultNode client({.progress = FI_PROGRESS_AUTO});
  Echo echo({.host = host_of(1), .progress = FI_PROGRESS_AUTO});
  wrapper::arm(&fault);
  run_round_trips(client, echo, {kEager, kRendezvous});
}

void device_memory(Fault& fault) {
  FaultNode client({.memory = Memory::Device});
  Echo echo({.host = host_of(1), .memory = Memory::Device});
  expect_success(Target(client, echo.contact()), kSmallRma);
  wrapper::arm(&fault);
  run_round_trips(client, echo, {kEager, kStream, kRendezvous, kSmallRma, kAtomic});
}

// Under a cap of one, each round trip takes the connection of the one before.
void partings(Fault& fault) {
  FaultNode client;
  Echo first;
  Echo second;
  const Target targets[] = {{client, first.contact()}, {client, second.contact()}};
  expect_success(targets[0], kInline);
  wrapper::arm(&fault);
  persist([&] { return attempt(targets[1], second, kSmallRma) == 0; });
  persist([&] { return attempt(targets[0], first, kSmallRma) == 0; });
}

void msg(Fault& fault) {
  wrapper::arm(&fault);
  FaultNode client({.type = FI_EP_MSG});
  FaultNode server({.host = host_of(1), .type = FI_EP_MSG});
  MsgConnection conversation(client, server);
  persist([&] { return conversation.attempt(); });
}

void datagrams(Fault& fault) {
  constexpr size_t kSize = 600;
  std::string out = pattern(fresh_seed(), kSize);
  std::string in(kSize, '\0');
  wrapper::arm(&fault);
  FaultNode sender({.type = FI_EP_DGRAM});
  FaultNode receiver({.host = host_of(1), .type = FI_EP_DGRAM});
  Owned<fid_mr> out_region;
  Owned<fid_mr> in_region;
  sender.register_memory(out_region, out.data(), kSize);
  receiver.register_memory(in_region, in.data(), kSize);
  char name[FI_NAME_MAX];
  size_t size = sizeof name;
  insist("fi_getname", [&] { return fi_getname(receiver.endpoint.fid(), name, &size); });
  const fi_addr_t peer = sender.insert(name);

  const auto receive = [&](void* context) {
    return fi_recv(receiver.ep(), in.data(), kSize, fi_mr_desc(in_region.get()), 0, context);
  };
  const auto send = [&](void* context) {
    return fi_send(sender.ep(), out.data(), kSize, fi_mr_desc(out_region.get()), peer, context);
  };
  Ticket receiving = nullptr;
  Ticket sending = nullptr;
  insist("fi_recv", [&] { return receiver.post(receiving, receive); });
  persist([&] {
    return retry_while_busy([&] { return sender.post(sending, send); }) == 0 &&
           sender.await(sending).error == 0;
  });
  CHECK_EQ(-receiver.await(receiving).error, 0);
  CHECK(in == out);
}

template <Points kPoints>
constexpr Sweep kRdm[] = {{"RDM from the start", rdm_from_the_start, kPoints, 6},
                          {"rendezvous", rendezvous, kPoints, 2},
                          {"RMA", rma, kPoints, 1},
                          {"atomics", atomics, kPoints, 1},
                          {"automatic progress", automatic_progress, kPoints, 2},
                          {"regions with own keys", changing_regions<true>, kPoints, 2},
                          {"regions with provider keys", changing_regions<false>, kPoints, 1},
                          {"contexts", contexts, kPoints, 2}};

// An atomic makes no call on this link.
constexpr Sweep kSharedMemoryCalls[] = {kRdm<Points::Calls>[0], kRdm<Points::Calls>[1],
                                        kRdm<Points::Calls>[2], kRdm<Points::Calls>[4],
                                        kRdm<Points::Calls>[5], kRdm<Points::Calls>[7]};

// Datagrams come last.
template <Points kPoints>
constexpr Sweep kDirect[] = {{"discovery", discovery, kPoints, 4},
                             {"MSG", msg, kPoints, 8},
                             {"DGRAM", datagrams, kPoints, 4}};

}  // namespace

Test(sweeps, rdm_calls) {
  if (!is_testing_shared_memory()) return run_sweeps(kRdm<Points::Calls>);
  set_setting("FI_LAZYVERBS_CMA", "1");
  run_sweeps(kSharedMemoryCalls);
}

Test(sweeps, rdm_allocations) { run_sweeps(kRdm<Points::Allocations>); }

Test(sweeps, device_memory) {
  if (!is_testing_shared_memory()) require_ib_transport();
  static constexpr Sweep kSweeps[] = {{"device memory", device_memory, Points::Calls, 2},
                                      {"device memory", device_memory, Points::Allocations, 2}};
  run_sweeps(kSweeps);
}

Test(sweeps, partings) {
  require_device();
  static constexpr Sweep kSweeps[] = {{"partings", partings, Points::Calls, 3},
                                      {"partings", partings, Points::Allocations, 2}};
  set_setting("FI_LAZYVERBS_MAX_CONNECTIONS", "1");
  run_sweeps(kSweeps);
}

Test(sweeps, msg_and_dgram_calls) {
  require_device();
  run_sweeps(std::span(kDirect<Points::Calls>).first(is_testing_iwarp() ? 2 : 3));
}
Test(sweeps, msg_and_dgram_allocations) {
  require_device();
  run_sweeps(std::span(kDirect<Points::Allocations>).first(is_testing_iwarp() ? 2 : 3));
}
