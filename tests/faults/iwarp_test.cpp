// The credits and confirmations of iWARP, where there is no such device: Soft-RoCE says that it is
// one, and is told to give up at once on a send that finds no receive.
#include <criterion/criterion.h>

#include <list>

#include "faults/support/audit.hpp"
#include "faults/support/fork_server.hpp"
#include "faults/support/round_trip.hpp"
#include "faults/support/scratch_devices.hpp"
#include "faults/wrapper/control.hpp"
#include "support/ports.hpp"
#include "support/transfer.hpp"

using namespace faults;

namespace {

void be_on_iwarp() {
  require_device();
  set_setting("FI_LAZYVERBS_WIREUP", "rdmacm");
  set_setting("FI_LAZYVERBS_RNR_RETRY_COUNT", "0");
  wrapper::pretend_iwarp();
}

}  // namespace

Test(iwarp, every_protocol_works_while_connections_take_turns) {
  set_setting("FI_LAZYVERBS_MAX_CONNECTIONS", "1");
  be_on_iwarp();
  const Audit audit;
  {
    FaultNode client;
    const Echo first;
    const Echo second;
    const Target targets[] = {{client, first.contact()}, {client, second.contact()}};
    size_t turn = 0;
    for (const Protocol& protocol : kProtocols) expect_success(targets[turn++ % 2], protocol);
  }
  audit.expect_nothing_held();
}

Test(iwarp, floods_that_cross_never_find_a_receive_missing) {
  be_on_iwarp();
  Pair pair;
  std::list<Send> to_b;
  std::list<Send> to_a;
  pair.b.set_polling(Polling::Paused);
  while (to_b.size() < 200) {
    to_b.emplace_back(pair.a, pair.to_b, Message{.size = kEagerSize});
    to_a.emplace_back(pair.b, pair.to_a, Message{.size = kInlineSize});
  }
  pair.b.set_polling(Polling::Read);
  for (const Send& send : to_b) Receive(pair.b, {.size = kEagerSize}).expect(send);
  for (const Send& send : to_a) Receive(pair.a, {.size = kInlineSize}).expect(send);
}

Test(iwarp, nothing_completes_over_a_silent_network_and_the_timeout_holds) {
  constexpr int kTimeout = 9;
  set_setting("FI_LAZYVERBS_CONNECT_TIMEOUT", std::to_string(kTimeout));
  // Soft-RoCE would otherwise be the one to give up.
  set_setting("FI_LAZYVERBS_ACK_TIMEOUT", "24");
  const ScratchDevices devices;
  ForkServer fork_server;
  const int status =
      Child(fork_server, [](SharedState& /*shared*/) {
        setenv("FI_LAZYVERBS_WIREUP", "rdmacm", 1);
        wrapper::pretend_iwarp();
        FaultNode client({.host = ScratchDevices::kNearHost});
        const Echo echo({.host = ScratchDevices::kFarHost});
        const Target target(client, echo.contact());
        expect_success(target, kEager);
        ScratchDevices::lose_packets(100);
        const double start = seconds_now();
        Ticket ticket = nullptr;
        const fi_addr_t peer = client.insert(echo.contact().name);
        CHECK_EQ(client.post(ticket,
                             [&](void* context) {
                               return fi_send(client.ep(), "", 0, nullptr, peer, context);
                             }),
                 0);
        CHECK_EQ(client.await(ticket).error, FI_ETIMEDOUT);
        CHECK(seconds_now() - start < kTimeout);
      }).wait();
  CHECK_EQ(status, 0);
}
