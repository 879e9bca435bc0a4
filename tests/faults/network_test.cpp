// A network that loses packets, links, addresses and devices: right data or an error, but no hang.
#include <criterion/criterion.h>
#include <rdma/fi_errno.h>

#include "faults/support/audit.hpp"
#include "faults/support/fork_server.hpp"
#include "faults/support/round_trip.hpp"
#include "faults/support/scratch_devices.hpp"
#include "support/log_capture.hpp"
#include "support/ports.hpp"

using namespace faults;

namespace {

// A client and an echo, connected over the scratch devices.
struct Cable {
  Cable() { expect_success(target, kInline); }

  // Work that has begun when `disturb` is called. Returns how much of it failed.
  size_t round_trips_through(Callback<void()> disturb) {
    const uint64_t errors = echo.errors();
    std::list<RoundTrip> round_trips;
    for (const Protocol& protocol : {kRendezvous, kPieces, kLargeRma, kAtomic}) {
      round_trips.emplace_back(target, protocol, round_trips.size());
    }
    for (int i = 0; i < 2; ++i) poll_all();
    disturb();
    size_t failures = 0;
    for (RoundTrip& round_trip : round_trips) {
      failures += finish(round_trip, [&] { return echo.errors() != errors; }) != 0;
    }
    return failures;
  }

  // The first tries may meet what is left of the old connection.
  void expect_recovery() {
    for (int tries = 1; attempt(target, echo, kEager) != 0; ++tries) {
      if (tries == 3) fail("no recovery; the log says:\n" + take_log());
    }
    expect_success(target, kPieces);
  }

  // An error of 0 stands for FI_NOTIFY. Soft-RoCE repeats its events.
  void await_event(int error) {
    wait_until("an event of the domain", [&] {
      const std::optional<Event> event = client.events.try_take(client.domain.fid());
      return event && event->error == error && (error != 0 || event->type == FI_NOTIFY);
    });
  }

  FaultNode client{{.host = ScratchDevices::kNearHost}};
  Echo echo{{.host = ScratchDevices::kFarHost}};
  Target target{client, echo.contact()};
};

void expect_logged(const char* words) {
  const std::string log = take_log();
  const Note note(log);
  CHECK(log.find(words) != std::string::npos);
}

// librdmacm keeps a device open until its process ends, so a child does the work.
template <void (*kBody)(SharedState&)>
void on_scratch_devices(void (*meanwhile)(Child&) = nullptr) {
  int child_status = 0;
  {
    const ScratchDevices devices;
    ForkServer fork_server;
    Child child(fork_server, [](SharedState& shared) {
      const Audit audit;
      capture_log();
      kBody(shared);
      audit.expect_nothing_held();
    });
    if (meanwhile != nullptr) meanwhile(child);
    child_status = child.wait();
  }
  CHECK_EQ(child_status, 0);
}

void lose_packets(SharedState& /*shared*/) {
  Cable cable;
  ScratchDevices::lose_packets(2);
  // Each loss may cost a second's timeout.
  const uint64_t wanted = is_full_run() ? 100 : 1;
  uint64_t lost = 0;
  while ((lost = ScratchDevices::lost_packets()) < wanted) {
    for (const Protocol& protocol : kProtocols) {
      if (is_full_run() || protocol.size <= kRendezvous.size) {
        expect_success(cable.target, protocol);
      }
    }
  }
  report_count("packets lost", lost);
}

void cut_and_mend_link(SharedState& /*shared*/) {
  Cable cable;
  CHECK(cable.round_trips_through(&ScratchDevices::cut_link) != 0);
  cable.await_event(FI_ENETDOWN);
  expect_logged("went down");
  ScratchDevices::repair();
  cable.await_event(0);
  expect_logged("is up");
  cable.expect_recovery();
}

void remove_address(SharedState& /*shared*/) {
  Cable cable;
  CHECK(cable.round_trips_through(&ScratchDevices::remove_far_address) != 0);
  ScratchDevices::repair();
  cable.expect_recovery();
}

void fail_device(SharedState& /*shared*/) {
  Cable cable;
  wrapper::report_port_errors_as_fatal();
  ScratchDevices::cut_link();
  cable.await_event(FI_ENODEV);
  expect_logged("reopen the endpoints");
  ScratchDevices::repair();
}

// Soft-RoCE raises no event, and goes on for as long as a context is open, unless the connection
// manager is told first.
void outlive_device(SharedState& shared) {
  Cable cable;
  FaultNode far({.host = ScratchDevices::kFarHost});
  const Echo near({.host = ScratchDevices::kNearHost});
  expect_success(Target(far, near.contact()), kInline);
  const auto start_deletion = [&] { shared.stage = 1; };
  const double end = seconds_now() + (is_full_run() ? 10 : 2);
  while (cable.round_trips_through(start_deletion) == 0 && seconds_now() < end) continue;
  CHECK_EQ(cable.client.completed, cable.client.posted);
  const Event event = far.events.take(far.domain.fid());
  CHECK_EQ(event.error, FI_ENODEV);
  expect_logged("is being removed");
}

}  // namespace

Test(network, two_percent_loss_changes_no_byte) { on_scratch_devices<lose_packets>(); }
Test(network, a_link_goes_down_and_up) {
  require_ib_transport();
  on_scratch_devices<cut_and_mend_link>();
}
Test(network, an_address_goes_and_returns) { on_scratch_devices<remove_address>(); }
Test(network, a_failed_device_is_reported) {
  require_ib_transport();
  on_scratch_devices<fail_device>();
}

Test(network, a_device_is_deleted) {
  on_scratch_devices<outlive_device>([](Child& child) {
    child.await_stage(1);
    ScratchDevices::delete_far_device();
  });
}
