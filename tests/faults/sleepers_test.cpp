// A device that refuses to arm its completion queue makes nobody sleep through a completion.
#include <criterion/criterion.h>
#include <poll.h>

#include "faults/support/msg_connection.hpp"
#include "faults/support/round_trip.hpp"
#include "faults/wrapper/control.hpp"
#include "support/ports.hpp"
#include "support/wait_object.hpp"

using namespace faults;

namespace {

bool would_sleep(FaultNode& node) {
  fid_t queue = node.tx().handle().fid();
  return fi_trywait(node.fabric.get(), &queue, 1) == 0 && !becomes_readable(queue, 0);
}

// Earlier traffic has used up the node's arming.
void expect_sleep_only_when_armed(FaultNode& node, Callback<void()> start_work) {
  wrapper::refuse_arming(true);
  wait_until("a refusal", [&] { return would_sleep(node) || wrapper::armings_refused() != 0; });
  CHECK(wrapper::armings_refused() != 0);
  for (int i = 0; i < 3; ++i) CHECK(!would_sleep(node));
  wrapper::refuse_arming(false);
  wait_until("a quiet descriptor", [&] { return would_sleep(node); });
  start_work();
  CHECK(becomes_readable(node.tx().handle().fid(), kPatienceMilliseconds));
}

}  // namespace

Test(sleepers, on_an_rdm_endpoint) {
  require_device();
  FaultNode client;
  const Echo echo;
  const Target target(client, echo.contact());
  expect_success(target, kInline);
  std::optional<RoundTrip> round_trip;
  expect_sleep_only_when_armed(client,
                               [&] { CHECK(round_trip.emplace(target, kSmallRma).poll()); });
  client.endpoint.close();
}

Test(sleepers, on_a_msg_endpoint) {
  require_device();
  FaultNode node({.type = FI_EP_MSG});
  MsgConnection connection(node, node);
  CHECK(connection.attempt());
  expect_sleep_only_when_armed(node, [&] { connection.leave_work_in_flight(); });
}

Test(sleepers, in_the_service_thread) {
  require_device();
  FaultNode client;
  const Echo echo({.host = host_of(1), .progress = FI_PROGRESS_AUTO});
  const Target target(client, echo.contact());
  expect_success(target, kInline);
  for (const bool refuses : {true, true, false, false}) {
    wrapper::refuse_arming(refuses);
    // The echo is not polled, so only its async thread can answer.
    RoundTrip round_trip(target, kAtomic);
    for (const double end = seconds_now() + kPatienceSeconds; !round_trip.is_over();) {
      CHECK(seconds_now() < end);
      client.tx().poll();
      if (!client.poll() && !round_trip.poll()) poll(nullptr, 0, 1);
    }
    CHECK_EQ(-round_trip.error(), 0);
  }
  CHECK(wrapper::armings_refused() != 0);
}
