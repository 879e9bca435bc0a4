// The Eps' state machines: what WireupEp decides for all, and then each transport's own paths.
#include <criterion/criterion.h>

#include "support/info.hpp"
#include "support/ports.hpp"
#include "tests/transport/side.hpp"
#include "transport/rc/session.hpp"

using namespace transports;
using State = WireupEp::State;

namespace {

// Its attempts go nowhere, and its timer never runs.
class ScriptedEp final : public WireupEp {
 public:
  ScriptedEp(Iface& iface, Route& route) : WireupEp(FI_LAZYVERBS_LINK_SELF, iface, route) {
    state_ = State::Connecting;
    deadline_ = Clock::now();
  }
  using WireupEp::is_overdue;
  using WireupEp::on_refused;
  int error() const { return error_; }

  int drops = 0;
  int stopped_with = 0;
  mutable std::vector<unsigned> pauses;

 private:
  void on_timer() override {}
  void drop_attempt() override { ++drops; }
  void stop_connecting(int error) override { stopped_with = error; }
  Clock::duration retry_pause(unsigned retries) const override {
    return pauses.push_back(retries), Clock::duration();
  }
  bool send(Bytes /*header*/, IoSlice /*payload*/, Completion /*completion*/) override {
    return false;
  }
  bool get(MutableBytes /*into*/, const MemHandle* /*memh*/, RemoteMemory /*from*/,
           Completion /*completion*/) override {
    return false;
  }
  bool put(IoSlice /*from*/, const MemHandle* /*memh*/, RemoteMemory /*to*/,
           Completion /*completion*/) override {
    return false;
  }
  Result<MemHandle> reg(Bytes /*range*/, RegFor /*purpose*/, MrDesc /*desc*/) override {
    return MemHandle();
  }
  size_t max_transfer() const override { return 0; }
  bool flush(FlushMark& /*mark*/) override { return true; }
  void abort(int /*error*/) override {}
};

void await_state(Side& side, const Address& peer, std::optional<State> state,
                 support::Where where = support::Where::current()) {
  support::wait_until("an Ep's state", [&] { return side.state(peer) == state; }, where);
}

// The error of the one event that ends a failed attempt.
int await_failure(Side& side, const Address& peer) {
  await_state(side, peer, std::nullopt);
  const std::vector<Event> events = side.events();
  CHECK_EQ(events.size(), 1);
  CHECK(events[0].what == What::Lost || events[0].what == What::Unreachable);
  return events[0].error;
}

}  // namespace

Test(transport_states, each_refusal_leads_to_its_own_outcome) {
  constexpr int kRefused = -FI_ECONNREFUSED;
  const struct {
    unsigned version;
    Refusal refusal;
    int error;
    int stops_with;
    bool is_sign_of_life;
  } cases[] = {
      {kWireVersion + 1, Refusal::Crossed, kRefused, -FI_ENOPROTOOPT, false},
      {kWireVersion, Refusal::Crossed, kRefused, 0, true},
      {kWireVersion, Refusal::Busy, kRefused, 0, true},
      {kWireVersion, Refusal::Stale, kRefused, 0, false},
      {kWireVersion, Refusal::NoResources, kRefused, 0, false},
      {kWireVersion, Refusal::WrongAddress, kRefused, kRefused, false},
      {kWireVersion, Refusal::WrongAdapter, kRefused, -FI_ENETUNREACH, false},
      {kWireVersion, Refusal::WrongKey, kRefused, -FI_EKEYREJECTED, false},
      {kWireVersion, static_cast<Refusal>(200), kRefused, kRefused, false},
      {kWireVersion, Refusal::None, kRefused, kRefused, false},
      {kWireVersion, Refusal::None, -FI_ETIMEDOUT, 0, false},
      {kWireVersion, Refusal::None, -FI_ECONNABORTED, 0, false},
  };
  Side side(FI_LAZYVERBS_LINK_SELF, 0);
  const BiasedLock::Guard guard(side.lock());
  Route route;
  for (const auto& each : cases) {
    const support::Note note("case", static_cast<uint64_t>(&each - cases));
    ScriptedEp ep(side.iface(), route);
    ep.on_refused(each.version, each.refusal, each.error);
    CHECK_EQ(ep.stopped_with, each.stops_with);
    CHECK_EQ(ep.state(), each.stops_with == 0 ? State::Waiting : State::Connecting);
    CHECK_EQ(ep.drops, each.stops_with == 0 ? 1 : 0);
    CHECK_EQ(ep.is_overdue(), !each.is_sign_of_life);
    CHECK_EQ(ep.error(), each.refusal == Refusal::NoResources ? -FI_EREMOTEIO : each.error);
  }
}

Test(transport_states, pauses_grow_with_each_retry_and_never_start_over) {
  Side side(FI_LAZYVERBS_LINK_SELF, 0);
  const BiasedLock::Guard guard(side.lock());
  Route route;
  ScriptedEp ep(side.iface(), route);
  for (int i = 0; i < 300; ++i) ep.on_refused(kWireVersion, Refusal::Stale, -FI_ECONNREFUSED);
  CHECK_EQ(ep.pauses[3], 3);
  CHECK(std::ranges::is_sorted(ep.pauses));
}

Test(transport_states, a_connector_waits_for_a_stopped_peer_and_both_then_connect) {
  for_each_connecting_transport([](TransportId transport) {
    Side a(transport, 0);
    Side b(transport, 1);
    {
      const BiasedLock::Guard stopped(b.listener_lock());
      CHECK(a.locked([&] { return a.connect(b.name()); }));
      await_state(a, b.name(), State::Connecting);
      CHECK_EQ(a.locked([&] { return a.ep(b.name())->status(); }), Ep::Status::Connecting);
    }
    await_state(a, b.name(), State::Connected);
    await_state(b, a.name(), State::Connected);
    for (Side* side : {&a, &b}) {
      CHECK_EQ(side->events().size(), 1);
      CHECK_EQ(side->events(What::Ready).size(), 1);
    }
  });
}

Test(transport_states, of_crossed_requests_one_stands) {
  for_each_connecting_transport([](TransportId transport) {
    Side a(transport, 0);
    Side b(transport, 1);
    {
      const BiasedLock::Guard first(a.listener_lock());
      const BiasedLock::Guard second(b.listener_lock());
      const auto wins = [](Side& side, const Address& peer) {
        CHECK(side.locked([&] { return side.connect(peer); }));
        await_state(side, peer, State::Connecting);
        return side.locked([&] { return static_cast<WireupEp*>(side.ep(peer))->wins_crossing(); });
      };
      CHECK(wins(a, b.name()) != wins(b, a.name()));
    }
    await_state(a, b.name(), State::Connected);
    await_state(b, a.name(), State::Connected);
    for (Side* side : {&a, &b}) CHECK_EQ(side->events().size(), 1);
  });
}

Test(transport_states, an_attempt_ends_if_nobody_listens_or_the_keys_differ) {
  for_each_connecting_transport([](TransportId transport) {
    const Address gone = Side(transport, 1).name();
    Side lonely(transport, 0);
    CHECK(lonely.locked([&] { return lonely.connect(gone); }));
    CHECK_EQ(await_failure(lonely, gone), -FI_ECONNREFUSED);

    Side a(transport, 0, "one");
    Side b(transport, 1, "another");
    CHECK(a.locked([&] { return a.connect(b.name()); }));
    CHECK_EQ(await_failure(a, b.name()), -FI_EKEYREJECTED);
    CHECK(!b.state(a.name()) && b.events().empty());
  });
}

Test(transport_states, a_failed_ep_drains_and_leaves_its_route_to_a_new_one) {
  for_each_connecting_transport([](TransportId transport) {
    Connected pair(transport);
    Side& a = pair.a();
    Side& b = pair.b();
    const State state =
        pair.on_a([](Ep& ep) { return ep.abort(-FI_EIO), static_cast<WireupEp&>(ep).state(); });
    CHECK_EQ(state, State::Draining);
    await_state(a, b.name(), std::nullopt);
    await_state(b, a.name(), std::nullopt);
    CHECK(a.locked([&] { return a.connect(b.name()); }));
    await_state(a, b.name(), State::Connected);
    CHECK_EQ(a.events(What::Ready).size(), 2);
  });
}

Test(transport_states, self_is_ready_again_after_it_has_failed) {
  Connected pair(FI_LAZYVERBS_LINK_SELF);
  CHECK_EQ(pair.on_a([](Ep& ep) { return ep.abort(-FI_EIO), ep.status(); }), Ep::Status::Failing);
  pair.a().await(What::Lost);
  CHECK_EQ(pair.on_a([](Ep& ep) { return ep.status(); }), Ep::Status::Ready);
}

Test(transport_states, rc_queues_for_a_slot_goes_idle_and_comes_back_with_its_session) {
  support::require_device();
  support::set_setting("FI_LAZYVERBS_MAX_CONNECTIONS", "1");
  Connected pair(FI_LAZYVERBS_LINK_VERBS);
  Side& a = pair.a();
  Side& b = pair.b();
  Side c(FI_LAZYVERBS_LINK_VERBS, 1);
  CHECK(a.locked([&] {
    return a.connect(c.name()) && static_cast<WireupEp*>(a.ep(c.name()))->state() == State::Queued;
  }));
  await_state(a, c.name(), State::Connected);
  await_state(a, b.name(), State::Idle);
  await_state(b, a.name(), State::Idle);
  CHECK_EQ(b.events().back().what, What::Paused);

  pair.on_a([](Ep& ep) { return ep.connect(), 0; });
  await_state(b, a.name(), State::Connected);
  await_state(a, c.name(), State::Idle);
  for (Side* side : {&a, &b, &c})
    CHECK(side->events(What::Lost).empty() && side->events(What::Restarted).empty());
}

Test(transport_states, an_rc_session_holds_only_if_both_sides_have_kept_it) {
  rc::Session session;
  const uint64_t first = session.propose(0);
  CHECK(first != 0 && session.id() == 0 && session.join(first));
  CHECK_EQ(session.propose(first), first);
  CHECK(session.propose(0) != first && !session.join(session.proposed()));
  session.forget();
  CHECK(session.propose(first) != first && session.join(session.proposed()));

  session.note({.incarnation = 7, .attempt = 3});
  CHECK(session.is_stale({.incarnation = 7, .attempt = 3}));
  CHECK(!session.is_stale({.incarnation = 7, .attempt = 4}));
  CHECK(!session.is_stale({.incarnation = 9, .attempt = 1}));
}
