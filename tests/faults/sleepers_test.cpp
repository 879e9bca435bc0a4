// A device that refuses to arm its completion queue makes nobody sleep through a completion.
#include <criterion/criterion.h>
#include <poll.h>

#include "faults/support/conversation.hpp"
#include "faults/support/errand.hpp"
#include "faults/wrapper/control.hpp"
#include "support/ports.hpp"
#include "support/wait_object.hpp"

using namespace faults;

namespace {

bool would_sleep(const Site& site) {
  fid_t queue = site.cq.fid();
  return fi_trywait(site.fabric.get(), &queue, 1) == 0 && !becomes_readable(queue, 0);
}

// Earlier traffic has used up the site's arming.
void expect_sleep_only_when_armed(const Site& site, Callback<void()> start_work) {
  wrapper::refuse_arming(true);
  wait_until("a refusal", [&] { return would_sleep(site) || wrapper::armings_refused() != 0; });
  CHECK(wrapper::armings_refused() != 0);
  for (int i = 0; i < 3; ++i) CHECK(!would_sleep(site));
  wrapper::refuse_arming(false);
  wait_until("a quiet descriptor", [&] { return would_sleep(site); });
  start_work();
  CHECK(becomes_readable(site.cq.fid(), kPatienceMilliseconds));
}

}  // namespace

Test(sleepers, on_an_rdm_endpoint) {
  require_device();
  Site client;
  const Echo echo;
  const Target target(client, echo.contact());
  expect_success(target, kInline);
  std::optional<Errand> errand;
  expect_sleep_only_when_armed(client, [&] { CHECK(errand.emplace(target, kSmallRma).poll()); });
  client.endpoint.close();
}

Test(sleepers, on_a_msg_endpoint) {
  require_device();
  Site site({.type = FI_EP_MSG});
  Conversation talk(site, site);
  CHECK(talk.attempt());
  expect_sleep_only_when_armed(site, [&] { talk.leave_work_in_flight(); });
}

Test(sleepers, in_the_service_thread) {
  require_device();
  Site client;
  const Echo echo({.host = host_of(1), .progress = FI_PROGRESS_AUTO});
  const Target target(client, echo.contact());
  expect_success(target, kInline);
  for (const bool refuses : {true, true, false, false}) {
    wrapper::refuse_arming(refuses);
    // The echo is not polled, so only its async thread can answer.
    Errand errand(target, kAtomic);
    for (const double end = seconds_now() + kPatienceSeconds; !errand.is_over();) {
      CHECK(seconds_now() < end);
      if (!client.poll() && !errand.poll()) poll(nullptr, 0, 1);
    }
    CHECK_EQ(-errand.error(), 0);
  }
  CHECK(wrapper::armings_refused() != 0);
}
