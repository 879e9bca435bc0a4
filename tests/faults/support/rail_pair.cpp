#include "faults/support/rail_pair.hpp"

#include <cstring>

#include "faults/support/audit.hpp"
#include "support/log_capture.hpp"
#include "support/user.hpp"

namespace faults {

fi_lazyverbs_stats stats_of(const Node& node) {
  void* table = nullptr;
  CHECK_EQ(fi_open_ops(&node.domain.get()->fid, FI_LAZYVERBS_DOMAIN_OPS, 0, &table, nullptr), 0);
  fi_lazyverbs_stats stats{};
  CHECK_EQ(static_cast<fi_lazyverbs_ops_domain*>(table)->get_stats(node.domain.get(), &stats,
                                                                   sizeof stats),
           0);
  return stats;
}

void prepare_for_switch() {
  give_up_root();
  require_unlimited_locked_memory();
  setenv("FI_LAZYVERBS_ACK_TIMEOUT", "14", 0);
  setenv("FI_LAZYVERBS_RETRY_COUNT", "3", 0);
  setenv("FI_LAZYVERBS_CONNECT_TIMEOUT", "20", 0);
}

void on_switch(size_t rails, const std::function<void(const TapSwitch&)>& body, void (*prepare)()) {
  TapSwitch cables(rails);
  cables.run([&] {
    prepare_for_switch();
    std::string devices;
    for (size_t port = 0; port < 2 * rails; ++port)
      devices += cables.device(port < rails ? Side::Near : Side::Far, port % rails) + ",";
    set_setting("FI_LAZYVERBS_DEVICES", devices);
    set_setting(rails == 1 ? "FI_LAZYVERBS_RESUME" : "FI_LAZYVERBS_RAILS", std::to_string(rails));
    if (prepare != nullptr) prepare();
    const Audit audit;
    if (std::getenv("FI_LOG_LEVEL") == nullptr) capture_log(FI_LOG_WARN);
    body(cables);
    audit.expect_nothing_held();
  });
}

void RailPair::stripe_over(size_t rail, Where where) const {
  const Note note(where);
  const uint64_t before = stats_of(client).striped_bytes[rail];
  const double end = seconds_now() + kPatienceSeconds;
  while (stats_of(client).striped_bytes[rail] == before) {
    CHECK(seconds_now() < end);
    expect_success(target, kStripedRma);
  }
}

void RailPair::work_through(Callback<void()> disturb, Where where) const {
  const Note note(where);
  std::list<RoundTrip> round_trips;
  for (const Protocol& protocol : {kRendezvous, kPieces, kLargeRma, kAtomic})
    round_trips.emplace_back(target, protocol, round_trips.size());
  for (int i = 0; i < 2; ++i) poll_all();
  disturb();
  for (RoundTrip& round_trip : round_trips) CHECK_EQ(-finish(round_trip, [] { return false; }), 0);
  for (const Protocol& protocol : {kInline, kEager, kStream, kSmallRma, kStripedRma})
    expect_success(target, protocol);
  CHECK_EQ(echo.errors(), 0);
}

void RailPair::await_event(fi_lazyverbs_event event, size_t rail, Where where) {
  wait_until(
      "an event of the domain",
      [&] {
        const std::optional<Event> next = client.events.try_take(client.domain.fid());
        uint64_t data = 0;
        if (!next || next->error != 0 || next->type != FI_NOTIFY) return false;
        CHECK_EQ(next->data.size(), sizeof data);
        std::memcpy(&data, next->data.data(), sizeof data);
        return FI_LAZYVERBS_EVENT_OF(data) == event && FI_LAZYVERBS_RAIL_OF(data) == rail;
      },
      where);
}

}  // namespace faults
