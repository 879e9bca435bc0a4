// A peer that dies while its connection is given back, or afterwards.
#include <criterion/criterion.h>

#include <csignal>

#include "faults/support/audit.hpp"
#include "faults/support/errand.hpp"
#include "faults/support/nursery.hpp"
#include "support/ports.hpp"

using namespace faults;

namespace {

// `ending` kills the first peer around the time that the second takes the site's only connection.
void outlive(Callback<void(EchoProcess&, const Target&)> ending) {
  require_device();
  set_setting("FI_LAZYVERBS_MAX_CONNECTIONS", "1");
  Nursery nursery;
  const Audit audit;
  {
    EchoProcess mortal(nursery);
    const EchoProcess other(nursery);
    Site site;
    Target target(site, mortal.contact());
    const Target intruder(site, other.contact());
    expect_success(target, kEager);
    ending(mortal, intruder);
    expect_failure(target, kSmallRma);
    expect_success(intruder, kEager);

    const EchoProcess successor(nursery, target.contact.name.port());
    target.contact = successor.contact();
    expect_success(target, kRendezvous);
  }
  audit.expect_nothing_held();
}

}  // namespace

Test(partings, a_peer_dies_while_parked) {
  outlive([](EchoProcess& mortal, const Target& intruder) {
    expect_success(intruder, kEager);
    mortal.kill();
  });
}

// Its device takes our Bye, and its own never comes.
Test(partings, a_peer_dies_before_its_bye) {
  outlive([](EchoProcess& mortal, const Target& intruder) {
    CHECK_EQ(kill(mortal.pid(), SIGSTOP), 0);
    wrapper::count_calls("ibv_post_send");
    Errand errand(intruder, kEager);
    wait_until("the parting to begin", [] { return wrapper::calls_counted() != 0; });
    mortal.kill();
    CHECK_EQ(-finish(errand, [] { return false; }), 0);
  });
}
