// Sessions that outlast their connections, on one rail.
#include <criterion/criterion.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_rma.h>
#include <unistd.h>

#include "faults/support/rail_pair.hpp"
#include "faults/support/stream.hpp"
#include "support/log_capture.hpp"

using namespace faults;

namespace {

void poll_for(double seconds) {
  const double end = seconds_now() + seconds;
  wait_until("time to pass", [&] { return seconds_now() > end; });
}

void lose_each_direction(const TapSwitch& cables) {
  RailPair pair(cables);
  Stream there(pair.client, pair.echo.node());
  Stream back(pair.echo.node(), pair.client);
  there.await_more(20);
  uint64_t resumes = 0;
  for (const auto fault : {TapSwitch::LoseOutgoing, TapSwitch::LoseIncoming, TapSwitch::LoseBoth}) {
    const Note note("fault", fault);
    pair.work_through([&] {
      cables.set_fault(Side::Near, 0, fault);
      poll_for(1);
      cables.repair();
    });
    pair.await_event(FI_LAZYVERBS_RESUMED, 0);
    CHECK_LE(++resumes, stats_of(pair.client).resumes);
  }
  there.finish();
  back.finish();
  CHECK(take_log().find("resumes on " + cables.device(Side::Near, 0)) != std::string::npos);
}

// The short outage outlasts the three seconds for which Soft-RoCE can hold up a poll, so that it
// ends when it is meant to. See docs/rails.md.
void stay_cut_around_timeout(const TapSwitch& cables) {
  RailPair pair(cables);
  expect_success(pair.target, kInline);
  pair.work_through([&] {
    const double end = seconds_now() + 5.5;
    cables.pull_cable(Side::Near, 0);
    poll_for(end - seconds_now());
    cables.repair();
  });

  cables.pull_cable(Side::Near, 0);
  RoundTrip round_trip(pair.target, kSmallRma);
  CHECK_EQ(finish(round_trip, [] { return false; }), FI_ETIMEDOUT);
  cables.repair();
  expect_success(pair.target, kInline);
}

// Neither application makes a call, and the sender has no completion to wait for.
void deliver_unattended(const TapSwitch& cables) {
  RailPair pair(cables);
  expect_success(pair.target, kInline);
  cables.repair_at_reconnect();
  cables.set_fault(Side::Near, 0, TapSwitch::LoseBoth);
  const uint64_t value = 0x1122334455667788;
  const Contact& contact = pair.target.contact;
  insist("fi_inject_write", [&] {
    return fi_inject_write(pair.client.ep(), &value, sizeof value, pair.target.index,
                           contact.memory, contact.key);
  });
  const double end = seconds_now() + kPatienceSeconds;
  while (*reinterpret_cast<volatile uint64_t*>(contact.memory) != value) {
    CHECK(seconds_now() < end);
    usleep(1000);
  }
}

// The target has since stored something else there.
void keep_landed_write(const TapSwitch& cables) {
  RailPair pair(cables);
  expect_success(pair.target, kSmallRma);
  const Contact& contact = pair.target.contact;
  auto& word = *reinterpret_cast<volatile uint64_t*>(contact.memory);
  cables.repair_at_reconnect();
  // The write and the message behind it arrive, but no acknowledgement does.
  cables.set_fault(Side::Near, 0, TapSwitch::LoseIncoming);
  const uint64_t value = 7;
  insist("fi_inject_write", [&] {
    return fi_inject_write(pair.client.ep(), &value, sizeof value, pair.target.index,
                           contact.memory, contact.key);
  });
  RoundTrip message(pair.target, kInline);
  wait_until("the message", [&] { return pair.echo.messages() == 1; });
  CHECK_EQ(uint64_t{word}, value);
  word = 8;
  CHECK_EQ(finish(message, [] { return false; }), 0);
  expect_success(pair.target, kInline);
  CHECK_LE(1, stats_of(pair.client).resumes);
  CHECK_EQ(uint64_t{word}, 8);
}

}  // namespace

Test(resume, all_arrives_once_and_in_order_whichever_direction_is_lost) {
  on_switch(1, lose_each_direction);
}

Test(resume, only_an_outage_longer_than_the_timeout_gives_errors) {
  on_switch(1, stay_cut_around_timeout, [] { set_setting("FI_LAZYVERBS_CONNECT_TIMEOUT", "6"); });
}

Test(resume, a_write_is_repeated_by_itself_but_not_once_a_later_message_has_arrived) {
  on_switch(1, [](const TapSwitch& cables) {
    deliver_unattended(cables);
    keep_landed_write(cables);
  });
}
