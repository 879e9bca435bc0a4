// A peer that dies while its connection is given back, or afterwards.
#include <criterion/criterion.h>

#include <csignal>

#include "faults/support/audit.hpp"
#include "faults/support/fork_server.hpp"
#include "faults/support/round_trip.hpp"
#include "support/ports.hpp"

using namespace faults;

namespace {

// `ending` kills the first peer around the time that the second takes the node's only connection.
void outlive(Callback<void(EchoProcess&, const Target&)> ending) {
  require_device();
  set_setting("FI_LAZYVERBS_MAX_CONNECTIONS", "1");
  ForkServer fork_server;
  const Audit audit;
  {
    EchoProcess mortal(fork_server);
    const EchoProcess other(fork_server);
    FaultNode node;
    Target target(node, mortal.contact());
    const Target intruder(node, other.contact());
    expect_success(target, kEager);
    ending(mortal, intruder);
    expect_failure(target, kSmallRma);
    expect_success(intruder, kEager);

    const EchoProcess successor(fork_server, target.contact.name.port());
    target.contact = successor.contact();
    expect_success(target, kRendezvous);
  }
  audit.expect_nothing_held();
}

}  // namespace

Test(disconnect_faults, a_peer_dies_while_idle) {
  outlive([](EchoProcess& mortal, const Target& intruder) {
    expect_success(intruder, kEager);
    mortal.kill();
  });
}

// Its device takes our Bye, and its own never comes.
Test(disconnect_faults, a_peer_dies_before_its_fin) {
  outlive([](EchoProcess& mortal, const Target& intruder) {
    CHECK_EQ(kill(mortal.pid(), SIGSTOP), 0);
    wrapper::count_calls("ibv_post_send");
    RoundTrip round_trip(intruder, kEager);
    wait_until("the parting to begin", [] { return wrapper::calls_counted() != 0; });
    mortal.kill();
    CHECK_EQ(-finish(round_trip, [] { return false; }), 0);
  });
}
