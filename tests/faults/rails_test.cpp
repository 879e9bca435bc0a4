// Several adapters for one endpoint: when they open, how they share work, and what a dead one does.
#include <criterion/criterion.h>
#include <rdma/fi_errno.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <span>

#include "faults/support/rail_pair.hpp"
#include "faults/support/stream.hpp"
#include "support/kernel_counts.hpp"
#include "support/log_capture.hpp"
#include "support/peer_process.hpp"
#include "support/user.hpp"

using namespace faults;

namespace {

size_t lines_with(const std::string& log, const std::string& words) {
  size_t count = 0;
  for (size_t at = log.find(words); at != std::string::npos; at = log.find(words, at + 1)) ++count;
  return count;
}

void open_rails_lazily(const TapSwitch& cables) {
  RailPair pair(cables);
  CHECK_EQ(stats_of(pair.client).rails, 3);
  CHECK_EQ(open_contexts(), 0);
  for (const Protocol& protocol : {kInline, kStream, kRendezvous, kLargeRma, kAtomic})
    expect_success(pair.target, protocol);
  CHECK_EQ(open_contexts(), 2);

  pair.stripe_over(1);
  pair.stripe_over(2);
  CHECK_EQ(open_contexts(), 6);
  // The receiver of a message reads it.
  wait_until("a message to be striped", [&] {
    expect_success(pair.target, kPieces);
    return std::ranges::count(stats_of(pair.echo.node()).striped_bytes, 0) ==
           FI_LAZYVERBS_MAX_RAILS - 3;
  });
}

// The two sides share the log.
void fail_over_and_back(const TapSwitch& cables, Callback<void()> cut) {
  RailPair pair(cables);
  Stream there(pair.client, pair.echo.node());
  Stream back(pair.echo.node(), pair.client);
  there.await_more(20);
  take_log();
  pair.work_through(cut);
  pair.await_event(FI_LAZYVERBS_FAILED_OVER, 1);
  cables.repair();
  pair.await_event(FI_LAZYVERBS_FAILED_BACK, 0);
  back.await_more(20);

  const std::string log = take_log();
  const Note note(log);
  const fi_lazyverbs_stats near = stats_of(pair.client);
  const fi_lazyverbs_stats far = stats_of(pair.echo.node());
  CHECK_EQ(lines_with(log, " over to "), near.fail_overs + far.fail_overs);
  CHECK_EQ(lines_with(log, " back to "), near.fail_backs + far.fail_backs);
  // It is really back.
  cables.set_fault(Side::Near, 1, TapSwitch::LoseBoth);
  there.await_more(20);
  CHECK_EQ(stats_of(pair.client).fail_overs, near.fail_overs);
  cables.repair();
  there.finish();
  back.finish();
}

void lose_striping_rail(const TapSwitch& cables) {
  RailPair pair(cables);
  pair.stripe_over(1);
  cables.set_fault(Side::Far, 1, TapSwitch::LoseBoth);
  while (stats_of(pair.client).fail_overs == 0) expect_success(pair.target, kStripedRma);
  pair.await_event(FI_LAZYVERBS_FAILED_OVER, 0);
  pair.work_through([] {});
  cables.repair();
  pair.stripe_over(1);
  pair.await_event(FI_LAZYVERBS_FAILED_BACK, 1);
}

// The network keeps the writes on one rail until long after they have gone by the other.
void hold_writes(const TapSwitch& cables, size_t rail) {
  RailPair pair(cables);
  pair.stripe_over(1);
  cables.set_fault(Side::Near, rail, TapSwitch::HoldOutgoing);
  while (stats_of(pair.client).fail_overs == 0) expect_success(pair.target, kStripedRma);
  CHECK(cables.held_frames() != 0);
  const std::span memory(reinterpret_cast<char*>(pair.target.contact.memory), kStripedRma.size);
  std::ranges::fill(memory, 'x');
  cables.repair();
  expect_success(pair.target, kInline);
  CHECK_EQ(std::ranges::count(memory, 'x'), memory.size());
}

void meet_over_second_rail(const TapSwitch& cables) {
  for (const Side side : {Side::Near, Side::Far}) {
    RailPair pair(cables);
    cables.pull_cable(side, 0);
    expect_success(pair.target, kInline);
    pair.work_through([] {});
    CHECK_LE(1, stats_of(pair.client).fail_overs);
    cables.repair();
  }
}

void meet_by_ipv6(const TapSwitch& cables) {
  FaultNode near({.host = cables.host(Side::Near, 0, true)});
  FaultNode far({.host = cables.host(Side::Far, 0, true)});
  cables.pull_cable(Side::Near, 0);
  Stream there(near, far);
  Stream back(far, near);
  there.await_more(20);
  there.finish();
  back.finish();
  cables.repair();
}

// Each rail counts against the limit, and the first has used it up.
void fail_over_without_locked_memory(const TapSwitch& cables) {
  RailPair pair(cables, true);
  expect_success(pair.target, kLargeRma);
  pair.work_through([&] { cables.pull_cable(Side::Far, 0); });
  const std::string log = take_log();
  const Note note(log);
  CHECK(lines_with(log, "as a further rail") != 0);
  cables.repair();
}

void refuse_access_on_second_rail(const TapSwitch& cables) {
  RailPair pair(cables);
  expect_success(pair.target, kInline);
  cables.pull_cable(Side::Near, 0);
  // Its key has the first rail's rkey, so that only an adapter would check the range.
  std::string memory(4096, 'x');
  Owned<fid_mr> region;
  pair.echo.node().register_memory(region, memory.data(), 2048);
  Target beyond = pair.target;
  beyond.contact.memory = reinterpret_cast<uintptr_t>(memory.data()) + 1500;
  beyond.contact.key = fi_mr_key(region.get());
  RoundTrip write(beyond, kSmallRma);
  CHECK_EQ(finish(write, [] { return false; }), FI_EACCES);
  CHECK_EQ(std::ranges::count(memory, 'x'), memory.size());
  beyond.contact.memory -= 1500;
  expect_success(beyond, kSmallRma);
  cables.repair();
}

// The echo has a process and a setting of its own, and makes no call while `body` runs if it
// `sleeps`.
void against_other_setting(const char* near_rails, const char* far_rails, bool sleeps,
                           Callback<void(const TapSwitch&, const Target&)> body) {
  TapSwitch cables(3, TapSwitch::Subnets::OneForEachRail);
  cables.run([&] {
    PeerProcess far([&](Channel& client) {
      prepare_for_switch();
      set_setting("FI_LAZYVERBS_RAILS", far_rails);
      Echo echo({.host = cables.host(Side::Far)});
      client.trade(echo.contact());
      if (sleeps) pause();
      client.meet();
      CHECK_EQ(echo.errors(), 0);
    });
    prepare_for_switch();
    set_setting("FI_LAZYVERBS_RAILS", near_rails);
    FaultNode client({.host = cables.host(Side::Near)});
    body(cables, Target(client, far.trade(Contact())));
    if (sleeps) return far.kill();
    far.meet();
    far.join();
  });
}

}  // namespace

Test(rails, open_only_for_large_transfers_and_then_share_them) { on_switch(3, open_rails_lazily); }

Test(rails, traffic_leaves_a_pulled_cable_and_returns) {
  on_switch(2, [](const TapSwitch& cables) {
    fail_over_and_back(cables, [&] { cables.pull_cable(Side::Near, 0); });
  });
}

Test(rails, traffic_leaves_a_silent_link_and_returns) {
  on_switch(2, [](const TapSwitch& cables) {
    fail_over_and_back(cables, [&] { cables.set_fault(Side::Far, 0, TapSwitch::LoseIncoming); });
  });
}

Test(rails, striping_leaves_a_dead_rail_and_returns) { on_switch(2, lose_striping_rail); }

Test(rails, a_write_that_the_network_has_held_does_not_land_late) {
  on_switch(2, [](const TapSwitch& cables) {
    hold_writes(cables, 0);
    hold_writes(cables, 1);
  });
}

Test(rails, first_contact_needs_no_first_rail) {
  on_switch(2, [](const TapSwitch& cables) {
    meet_over_second_rail(cables);
    meet_by_ipv6(cables);
  });
}

Test(rails, memory_that_a_second_rail_cannot_pin_is_copied) {
  on_switch(2, fail_over_without_locked_memory, [] { set_soft_limit(RLIMIT_MEMLOCK, 6 * kMiB); });
}

Test(rails, a_bad_range_is_refused_on_any_rail) { on_switch(2, refuse_access_on_second_rail); }

Test(rails, peers_may_have_other_counts_and_subnets_and_need_make_no_call) {
  against_other_setting("tap0,tap1,tap2", "tap5", true,
                        [](const TapSwitch& cables, const Target& target) {
                          while (stats_of(target.node).striped_bytes[2] == 0)
                            expect_success(target, kStripedRma);
                          CHECK_EQ(open_contexts(), 2);
                          cables.set_fault(Side::Far, 0, TapSwitch::LoseBoth);
                          for (const Protocol& protocol : {kSmallRma, kStripedRma})
                            expect_success(target, protocol);
                          CHECK_EQ(stats_of(target.node).striped_bytes[1], 0);
                          cables.repair();
                        });
}

Test(rails, a_peer_without_the_setting_gets_a_plain_connection) {
  against_other_setting("tap1", "", false, [](const TapSwitch& /*cables*/, const Target& target) {
    for (const Protocol& protocol : kProtocols) expect_success(target, protocol);
    CHECK_EQ(open_contexts(), 1);
  });
}
