// Who holds a queue pair. The async thread never starts: the tests call serve() in its place.
#include <criterion/criterion.h>

#include <deque>

#include "support/check.hpp"
#include "support/random.hpp"
#include "transport/rc/conn_cache.hpp"

using namespace lazyverbs;
using namespace std::chrono_literals;
using rc::ConnCache;
using support::Note;
using support::Random;
using enum ConnCache::State;

namespace {

// Knows its standing from what it is told, as an Ep does.
struct Guest final : ConnCache::Client {
  explicit Guest(ConnCache& host) : conn_cache(host) {}
  ~Guest() { become(None); }

  bool ask(ConnCache::State connect) {
    state = connect;
    if (conn_cache.ask(*this, connect)) on_slot_granted();
    return has_slot();
  }
  void become(ConnCache::State next) { conn_cache.note(*this, state = next); }
  [[nodiscard]] bool is_waiting() const {
    return state == WantsToConnect || state == WantsToAccept;
  }
  [[nodiscard]] bool has_slot() const { return state != None && !is_waiting(); }

  void on_slot_granted() noexcept override {
    CHECK(is_waiting());
    state = state == WantsToConnect ? Connecting : Accepting;
  }
  void evict() noexcept override {
    CHECK(state == Established || state == Connecting);
    if (state == Established) return become(Closing);
    become(None);
    must_connect_again = true;
  }
  uint64_t last_use() noexcept override { return used; }
  bool is_busy() noexcept override { return busy; }
  [[nodiscard]] bool seems_unreachable() const noexcept override { return unreachable; }
  [[nodiscard]] bool outranks_connects() const noexcept override { return outranks; }

  ConnCache& conn_cache;
  ConnCache::State state = None;
  uint64_t used = 0;
  bool busy = false;
  bool unreachable = false;
  bool outranks = false;
  bool must_connect_again = false;
};

struct House {
  explicit House(size_t cap) : conn_cache(executor, cap) {}

  Guest& add(ConnCache::State connect) {
    guests.emplace_back(conn_cache).ask(connect);
    return guests.back();
  }
  Guest& add_established(uint64_t used) {
    Guest& guest = add(WantsToAccept);
    CHECK(guest.has_slot());
    guest.become(Established);
    guest.used = used;
    return guest;
  }
  [[nodiscard]] size_t count(ConnCache::State state) const {
    return static_cast<size_t>(std::ranges::count(guests, state, &Guest::state));
  }
  [[nodiscard]] size_t with_slot() const {
    return static_cast<size_t>(std::ranges::count_if(guests, &Guest::has_slot));
  }
  // As if no time had passed since the house was made, however slow the machine is.
  void serve_at_once() { conn_cache.serve(start); }
  void serve_after(Clock::duration delay) { conn_cache.serve(Clock::now() + delay); }

  const Clock::time_point start = Clock::now();
  AsyncThread async_thread;
  Executor executor{async_thread};
  ConnCache conn_cache;
  std::deque<Guest> guests;
};

// What its connection would do next, sooner or later.
void advance(Guest& guest) {
  if (guest.state == Connecting || guest.state == Accepting) return guest.become(Established);
  if (guest.state == Closing) return guest.become(None);
  if (std::exchange(guest.must_connect_again, false) && guest.state == None)
    guest.ask(WantsToConnect);
}

void take_a_random_step(House& house, Random& random) {
  Guest& guest = house.guests[random.below(house.guests.size())];
  guest.used = random.next();
  guest.busy = random.one_in(3);
  guest.outranks = random.one_in(2);
  if (random.one_in(4)) return house.serve_after(random.below(1500) * 1ms);
  if (random.one_in(10)) return guest.become(None);
  if (guest.state == None) {
    guest.ask(random.one_in(2) ? WantsToConnect : WantsToAccept);
  } else if (guest.state == WantsToConnect && random.one_in(3)) {
    guest.ask(WantsToAccept);
  } else {
    advance(guest);
  }
}

}  // namespace

Test(conn_cache, never_passes_its_cap_and_serves_everyone) {
  constexpr size_t kGuests = 24;
  for (uint64_t seed = 0; seed < 200; ++seed) {
    const Note note("seed", seed);
    Random random(seed);
    const size_t cap = 1 + (seed % 8);
    House house(cap);
    while (house.guests.size() < kGuests) house.guests.emplace_back(house.conn_cache);
    for (int step = 0; step < 500; ++step) {
      take_a_random_step(house, random);
      CHECK_LE(house.with_slot(), cap);
      CHECK_LE(house.count(Connecting), std::max<size_t>(cap / 2, 1));
    }
    for (size_t round = 0; std::ranges::any_of(house.guests, &Guest::is_waiting); ++round) {
      CHECK_LE(round, 3 * kGuests);
      house.serve_after(500ms);
      CHECK_LE(house.with_slot(), cap);
      for (Guest& guest : house.guests) advance(guest);
    }
  }
}

Test(conn_cache, takes_the_least_recently_used_and_the_busy_last) {
  House house(4);
  Guest& newest = house.add_established(9);
  Guest& busy = house.add_established(1);
  Guest& oldest = house.add_established(2);
  Guest& older = house.add_established(5);
  busy.busy = true;
  house.serve_after(1s);
  CHECK_EQ(house.count(Closing), 0);
  size_t leaving = 0;
  for (const Guest* next : {&oldest, &older, &newest, &busy}) {
    CHECK(house.add(WantsToAccept).is_waiting());
    // One that is leaving already makes room for one that waits.
    for (int i = 0; i < 2; ++i) house.serve_after(1s);
    CHECK_EQ(next->state, Closing);
    CHECK_EQ(house.count(Closing), ++leaving);
  }
}

Test(conn_cache, lets_a_new_connection_stay_and_a_busy_one_longer) {
  House house(1);
  Guest& guest = house.add_established(1);
  house.add(WantsToConnect);
  house.serve_at_once();
  CHECK_EQ(guest.state, Established);
  guest.busy = true;
  house.conn_cache.serve(house.start + 200ms);
  CHECK_EQ(guest.state, Established);
  house.serve_after(250ms);
  CHECK_EQ(guest.state, Closing);
}

Test(conn_cache, paces_connects_in_order_and_passes_those_that_hang) {
  House house(0);
  for (int i = 0; i < 40; ++i) house.add(WantsToConnect);
  house.serve_at_once();
  CHECK_EQ(house.count(Connecting), 16);
  CHECK(house.add(WantsToAccept).has_slot());

  house.guests[3].become(Established);
  house.serve_at_once();
  CHECK_EQ(house.guests[16].state, Connecting);
  CHECK_EQ(house.count(Connecting), 16);

  // Slow answers are no reason to send more requests, but a node that is not there is.
  house.serve_after(2s);
  CHECK_EQ(house.count(Connecting), 16);
  house.guests[0].unreachable = true;
  house.serve_after(2s);
  CHECK_EQ(house.count(Connecting), 17);
  house.serve_after(11s);
  CHECK_EQ(house.count(Connecting), 33);
  CHECK_EQ(house.count(Closing), 0);
}

Test(conn_cache, a_connect_gives_its_slot_to_the_next_only_if_its_peer_is_unreachable) {
  House house(2);
  Guest& hanging = house.add(WantsToConnect);
  hanging.unreachable = true;
  house.serve_after(10s);
  CHECK_EQ(hanging.state, Connecting);
  hanging.unreachable = false;
  const Guest& next = house.add(WantsToConnect);
  house.serve_after(10s);
  CHECK_EQ(hanging.state, Connecting);
  hanging.unreachable = true;
  for (int i = 0; i < 2; ++i) house.serve_after(1s);
  CHECK(hanging.must_connect_again);
  CHECK_EQ(next.state, Connecting);
}

Test(conn_cache, starves_neither_connects_nor_requests) {
  House house(2);
  house.add_established(1);
  house.add_established(1);
  for (int i = 0; i < 10; ++i) house.add(WantsToAccept);
  for (int i = 0; i < 10; ++i) house.add(WantsToConnect);
  while (house.count(WantsToAccept) + house.count(WantsToConnect) > 10) {
    house.serve_after(500ms);
    for (Guest& guest : house.guests) advance(guest);
  }
  CHECK_LE(house.count(WantsToConnect), 6);
  CHECK_LE(house.count(WantsToAccept), 6);
}

Test(conn_cache, a_lone_connect_yields_only_to_a_request_that_outranks_it) {
  House house(1);
  const Guest& start_connect = house.add(WantsToConnect);
  Guest& request = house.add(WantsToAccept);
  house.serve_at_once();
  CHECK_EQ(start_connect.state, Connecting);
  request.outranks = true;
  for (int i = 0; i < 2; ++i) house.serve_at_once();
  CHECK(start_connect.must_connect_again);
  CHECK_EQ(request.state, Accepting);
}

Test(conn_cache, makes_room_when_the_device_refuses_and_later_tries_for_more) {
  House house(0);
  Guest& first = house.add(WantsToConnect);
  CHECK(!house.conn_cache.wait_for_others(first));
  first.become(Established);
  house.add_established(1);

  Guest& refused = house.add(WantsToConnect);
  CHECK(house.conn_cache.wait_for_others(refused));
  refused.state = WantsToConnect;
  house.serve_after(500ms);
  CHECK_EQ(first.state, Closing);
  CHECK(refused.is_waiting());
  first.become(None);
  house.serve_at_once();
  CHECK_EQ(refused.state, Connecting);

  const Guest& later = house.add(WantsToAccept);
  CHECK(later.is_waiting());
  house.serve_after(10s);
  CHECK_EQ(house.with_slot(), 3);
  CHECK_EQ(house.count(Closing), 0);
}
