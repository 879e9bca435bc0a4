// Nodes on which the TCP connector is the default, and networks that a handshake cannot cross.
#include <criterion/criterion.h>
#include <sched.h>

#include "faults/support/fault_node.hpp"
#include "faults/support/rail_pair.hpp"
#include "faults/support/scratch_devices.hpp"
#include "support/kernel_counts.hpp"
#include "support/log_capture.hpp"
#include "support/peer_process.hpp"
#include "support/ports.hpp"
#include "support/transfer.hpp"
#include "support/user.hpp"

using namespace faults;

namespace {

void leave_the_choice_to_the_node() {
  require_guest_network();
  require_ib_transport();
  require_root();
  unsetenv("FI_LAZYVERBS_WIREUP");
}

Info entry_on(const char* domain) {
  const Info hints = hints_for({});
  hints->domain_attr->name = strdup(domain);
  return get_info(hints);
}

void talk_and_hold_no_context(const char* one, const char* other) {
  {
    Node a({}, entry_on(one));
    Node b({}, entry_on(other));
    const fi_addr_t to_b = a.insert(b.name());
    CHECK_EQ(open_contexts(), 0);
    for (const size_t size : kSizeOfEachProtocol) {
      const Send send(a, to_b, {.size = size});
      Receive(b, {.size = size}).expect(send);
    }
    CHECK_EQ(open_contexts(), 2);
  }
  CHECK_EQ(open_contexts(), 0);
}

void fail_to_reach(Channel& other, const std::string& interface) {
  set_setting("FI_LAZYVERBS_WIREUP", "tcp");
  set_setting("FI_LAZYVERBS_CONNECT_TIMEOUT", "3");
  capture_log(FI_LOG_WARN);
  Node node({}, entry_on("rxe0"));
  const Send send(node, node.insert(other.exchange(node.name())), {});
  const int error = node.tx().take(send.context()).error;
  const std::string log = take_log();
  const Note note(log);
  CHECK(error == FI_ENETUNREACH || error == FI_EHOSTUNREACH);
  CHECK(log.find("on the interface " + interface) != std::string::npos);
  CHECK(log.find("set FI_LAZYVERBS_INTERFACE") != std::string::npos);
  other.meet();
}

constexpr int kUnconfirmedTimeout = 6;

// The echo has room for two clients, and so ends connections by agreement.
void work_unconfirmed(const TapSwitch& cables) {
  cables.lose_confirmations();
  RailPair pair(cables);
  FaultNode second({.host = cables.host(Side::Near)});
  FaultNode third({.host = cables.host(Side::Near)});
  const Target others[] = {{second, pair.echo.contact()}, {third, pair.echo.contact()}};
  for (int round = 0; round < 2; ++round) {
    for (const Target& other : others) expect_success(other, kRendezvous);
    expect_success(pair.target, kRendezvous);
  }
  CHECK_LE(4, cables.lost_confirmations());
  const double end = seconds_now() + kUnconfirmedTimeout + 1;
  while (seconds_now() < end) expect_success(pair.target, kInline);
  CHECK_EQ(pair.echo.errors(), 0);
}

}  // namespace

Test(wireup, ports_without_an_ip_address_connect_by_tcp) {
  leave_the_choice_to_the_node();
  const ScratchDevices devices;
  run_shell(R"(ip -batch - <<END
      address flush dev scratch0
      address flush dev scratch1
      address add fe80::51/64 dev scratch0 nodad
      address add fe80::52/64 dev scratch1 nodad
END
  )");
  wait_until("their GIDs", [] {
    return std::system("grep -qs ':0052$' /sys/class/infiniband/scratch1/ports/1/gids/[0-3]") == 0;
  });
  PeerProcess([](Channel& /*parent*/) {
    const Info entry = entry_on("scratch0");
    CHECK_EQ(Address::from(entry->src_addr, entry->src_addrlen).host(), "192.0.2.1");
    talk_and_hold_no_context("scratch0", "scratch1");
    // A job that names no port keeps to those that have addresses.
    const Info offered = get_info(hints_for({}));
    for (const fi_info* each : offered.entries())
      CHECK(std::string_view(each->domain_attr->name).starts_with("rxe"));
  }).join();
}

Test(wireup, a_container_without_rdma_cm_connects_by_tcp) {
  leave_the_choice_to_the_node();
  CHECK_EQ(unshare(CLONE_NEWNS), 0);
  run_shell(R"(set -e; mount --make-rprivate /; mount -t tmpfs none /mnt
    cp -a /dev/infiniband/uverbs* /mnt; mount --bind /mnt /dev/infiniband)");
  talk_and_hold_no_context("rxe0", "rxe1");
  const Info for_msg = hints_for(for_verbs());
  CHECK_EQ(get_info_status(for_msg), -FI_ENODATA);
}

Test(wireup, ranks_on_interfaces_that_do_not_meet_say_so) {
  leave_the_choice_to_the_node();
  PeerProcess apart([](Channel& parent) {
    CHECK_EQ(unshare(CLONE_NEWNET), 0);
    // Its packets have a route, and vanish. The parent's have none.
    run_shell(R"(ip -batch - <<END
      link add apart0 up type dummy
      address add 203.0.113.1/24 dev apart0
      route add default dev apart0
END
    )");
    fail_to_reach(parent, "apart0");
  });
  fail_to_reach(apart, "net0");
  apart.join();
}

Test(wireup, connections_whose_confirmation_is_lost_work_and_end_in_order) {
  if (is_testing_tcp_wireup()) skip("the TCP connector's acceptor waits for no confirmation");
  on_switch(1, work_unconfirmed, [] {
    set_setting("FI_LAZYVERBS_RESUME", "0");
    set_setting("FI_LAZYVERBS_MAX_CONNECTIONS", "2");
    set_setting("FI_LAZYVERBS_CONNECT_TIMEOUT", std::to_string(kUnconfirmedTimeout));
  });
}
