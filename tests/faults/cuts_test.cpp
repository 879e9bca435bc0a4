// The link is cut at each frame of each protocol, from either side.
#include <criterion/criterion.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_tagged.h>

#include <span>
#include "faults/support/rail_pair.hpp"
#include "support/ports.hpp"

using namespace faults;

namespace {

// A cut takes a second or two, so each is as small as it can be with all kinds of its frames.
constexpr Protocol kCutProtocols[] = {kInline,
                                      kEager,
                                      {kStream.name, Way::Message, 17000},
                                      {kRendezvous.name, Way::Message, 20000},
                                      {kPieces.name, Way::Message, 50000},
                                      kSmallRma,
                                      {kLargeRma.name, Way::Rma, 50000},
                                      kAtomic};
constexpr Protocol kLeastStriped{kStripedRma.name, Way::Rma, 260 * kKiB};

void shrink_protocols() {
  set_setting("FI_LAZYVERBS_EAGER_LIMIT", "18k");
  set_setting("FI_LAZYVERBS_RNDV_CHUNK", "24k");
}

// A message that was repeated would come before the answer to a later one.
void expect_no_stray_message(RailPair& pair, uint64_t messages) {
  expect_success(pair.target, kInline);
  CHECK_EQ(pair.echo.messages(), messages + 1);
  CHECK_EQ(pair.echo.errors(), 0);
  FaultNode& client = pair.client;
  Ticket any = nullptr;
  CHECK_EQ(client.post(any,
                       [&](void* context) {
                         return fi_trecv(client.ep(), nullptr, 0, nullptr, FI_ADDR_UNSPEC, 0,
                                         ~uint64_t{0}, context);
                       }),
           0);
  CHECK_EQ(fi_cancel(client.endpoint.fid(), any), 0);
  CHECK_EQ(client.await(any).error, FI_ECANCELED);
}

class CutSweep {
 public:
  CutSweep(const TapSwitch& cables, size_t rails) : cables_(cables), rails_(rails) {}

  void run(const Protocol& protocol, Side side) {
    const Note doing(protocol.name);
    const Note from("from side", static_cast<uint64_t>(side));
    prepare(protocol);
    const uint64_t before = cables_.frames(side);
    expect_success(pair_->target, protocol);
    const uint64_t frames = cables_.frames(side) - before;
    CHECK(frames != 0);
    for (const uint64_t nth : choose(frames, 1)) {
      for (const auto fault : {TapSwitch::LoseOutgoing, TapSwitch::LoseBoth}) {
        if (is_full_run() || (nth + seed() + fault / 2) % 2 == 0)
          cut_at(protocol, side, nth, fault);
      }
    }
  }

  [[nodiscard]] uint64_t strikes() const { return strikes_; }

 private:
  // A rail that has failed is not striped over until it has proved itself, which takes too long.
  void prepare(const Protocol& protocol) {
    const bool is_striped = rails_ > 1 && protocol.size >= kLeastStriped.size;
    if (is_striped || !pair_) {
      pair_.reset();
      pair_ = std::make_unique<RailPair>(cables_);
    }
    is_striped ? pair_->stripe_over(1) : expect_success(pair_->target, kInline);
  }

  void cut_at(const Protocol& protocol, Side side, uint64_t nth, TapSwitch::Fault fault) {
    const Note at("frame", nth);
    const Note how("fault", fault);
    prepare(protocol);
    const uint64_t messages = pair_->echo.messages() + (protocol.way == Way::Message ? 1 : 0);
    cables_.strike_at(side, nth, fault);
    expect_success(pair_->target, protocol);
    expect_no_stray_message(*pair_, messages);
    strikes_ += cables_.take_strike() ? 1 : 0;
    cables_.repair();
  }

  const TapSwitch& cables_;
  size_t rails_;
  std::unique_ptr<RailPair> pair_;
  uint64_t strikes_ = 0;
};

// One rail comes back when its queue pair has given up. Of two, it stays dead.
void sweep_cuts(size_t rails, std::span<const Protocol> protocols, void (*prepare)()) {
  const auto body = [&](const TapSwitch& cables) {
    if (rails == 1) cables.repair_at_reconnect();
    CutSweep sweep(cables, rails);
    for (const Side side : {Side::Near, Side::Far}) {
      for (const Protocol& protocol : protocols) sweep.run(protocol, side);
    }
    CHECK_LE(protocols.size(), sweep.strikes());
    report_count(rails == 1 ? "cuts of the only rail" : "cuts of one of two rails",
                 sweep.strikes());
  };
  on_switch(rails, body, prepare);
}

struct FailBack {
  // Of the side that was cut, from the first probe.
  uint64_t frames;
  bool was_cut;
};

// The session is idle, so a side may wait with nothing in flight. With `nth` zero, nothing is cut.
FailBack cut_fail_back(const TapSwitch& cables, Side side, uint64_t nth) {
  const Note at("frame", nth);
  RailPair pair(cables);
  expect_success(pair.target, kInline);
  // A request to connect is held too, so that the way back opens without a timeout.
  cables.set_fault(Side::Far, 0, TapSwitch::HoldOutgoing);
  expect_success(pair.target, kInline);
  const uint64_t before = cables.frames(side);
  if (nth != 0) cables.strike_at(side, nth, TapSwitch::LoseOutgoing);
  cables.repair();
  wait_until("the cut or the fail-back", [&] {
    return cables.has_struck() ||
           (stats_of(pair.client).fail_backs != 0 && stats_of(pair.echo.node()).fail_backs != 0);
  });
  const uint64_t frames = cables.frames(side) - before;
  expect_no_stray_message(pair, 2);
  const bool was_cut = cables.take_strike();
  cables.repair();
  return {frames, was_cut};
}

void sweep_fail_backs(const TapSwitch& cables) {
  uint64_t strikes = 0;
  for (const Side side : {Side::Near, Side::Far}) {
    const Note from("from side", static_cast<uint64_t>(side));
    for (const uint64_t nth : choose(cut_fail_back(cables, side, 0).frames, 2))
      strikes += cut_fail_back(cables, side, nth).was_cut ? 1 : 0;
  }
  CHECK_LE(2, strikes);
  report_count("cuts of a fail-back", strikes);
}

}  // namespace

Test(cuts, of_the_only_rail_lose_and_repeat_nothing) {
  sweep_cuts(1, kCutProtocols, shrink_protocols);
}
Test(cuts, of_one_of_two_rails_lose_and_repeat_nothing) {
  sweep_cuts(2, kCutProtocols, shrink_protocols);
}
Test(cuts, of_a_striping_rail_lose_nothing) { sweep_cuts(2, {&kLeastStriped, 1}, nullptr); }
Test(cuts, of_a_fail_back_lose_and_repeat_nothing) { on_switch(2, sweep_fail_backs); }
