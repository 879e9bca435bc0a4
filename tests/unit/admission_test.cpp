// Who holds a queue pair. The service thread never starts: the tests call serve() in its place.
#include <criterion/criterion.h>

#include <deque>

#include "link/rc/admission.hpp"
#include "support/check.hpp"
#include "support/random.hpp"

using namespace lazyverbs;
using namespace std::chrono_literals;
using rc::Admission;
using support::Note;
using support::Random;
using enum Admission::Standing;

namespace {

// Knows its standing from what it is told, as a channel does.
struct Guest final : Admission::Tenant {
  explicit Guest(Admission& host) : admission(host) {}
  ~Guest() { become(None); }

  bool ask(Admission::Standing want) {
    standing = want;
    if (admission.ask(*this, want)) on_seated();
    return is_seated();
  }
  void become(Admission::Standing next) { admission.note(*this, standing = next); }
  [[nodiscard]] bool is_waiting() const {
    return standing == WantsToDial || standing == WantsToAccept;
  }
  [[nodiscard]] bool is_seated() const { return standing != None && !is_waiting(); }

  void on_seated() noexcept override {
    CHECK(is_waiting());
    standing = standing == WantsToDial ? Dialing : Accepting;
  }
  void vacate() noexcept override {
    CHECK(standing == Settled || standing == Dialing);
    if (standing == Settled) return become(Leaving);
    become(None);
    must_dial_again = true;
  }
  uint64_t last_use() noexcept override { return used; }
  bool is_busy() noexcept override { return busy; }
  [[nodiscard]] bool seems_unreachable() const noexcept override { return unreachable; }
  [[nodiscard]] bool outranks_dials() const noexcept override { return outranks; }

  Admission& admission;
  Admission::Standing standing = None;
  uint64_t used = 0;
  bool busy = false;
  bool unreachable = false;
  bool outranks = false;
  bool must_dial_again = false;
};

struct House {
  explicit House(size_t cap) : admission(executor, cap) {}

  Guest& add(Admission::Standing want) {
    guests.emplace_back(admission).ask(want);
    return guests.back();
  }
  Guest& add_settled(uint64_t used) {
    Guest& guest = add(WantsToAccept);
    CHECK(guest.is_seated());
    guest.become(Settled);
    guest.used = used;
    return guest;
  }
  [[nodiscard]] size_t count(Admission::Standing standing) const {
    return static_cast<size_t>(std::ranges::count(guests, standing, &Guest::standing));
  }
  [[nodiscard]] size_t seated() const {
    return static_cast<size_t>(std::ranges::count_if(guests, &Guest::is_seated));
  }
  // As if no time had passed since the house was made, however slow the machine is.
  void serve_at_once() { admission.serve(start); }
  void serve_after(Clock::duration delay) { admission.serve(Clock::now() + delay); }

  const Clock::time_point start = Clock::now();
  Reactor reactor;
  Executor executor{reactor, std::make_shared<Gate>(Gate::Callers::Concurrent)};
  Admission admission;
  std::deque<Guest> guests;
};

// What its connection would do next, sooner or later.
void advance(Guest& guest) {
  if (guest.standing == Dialing || guest.standing == Accepting) return guest.become(Settled);
  if (guest.standing == Leaving) return guest.become(None);
  if (std::exchange(guest.must_dial_again, false) && guest.standing == None) guest.ask(WantsToDial);
}

void take_a_random_step(House& house, Random& random) {
  Guest& guest = house.guests[random.below(house.guests.size())];
  guest.used = random.next();
  guest.busy = random.one_in(3);
  guest.outranks = random.one_in(2);
  if (random.one_in(4)) return house.serve_after(random.below(1500) * 1ms);
  if (random.one_in(10)) return guest.become(None);
  if (guest.standing == None) {
    guest.ask(random.one_in(2) ? WantsToDial : WantsToAccept);
  } else if (guest.standing == WantsToDial && random.one_in(3)) {
    guest.ask(WantsToAccept);
  } else {
    advance(guest);
  }
}

}  // namespace

Test(admission, never_passes_its_cap_and_serves_everyone) {
  constexpr size_t kGuests = 24;
  for (uint64_t seed = 0; seed < 200; ++seed) {
    const Note note("seed", seed);
    Random random(seed);
    const size_t cap = 1 + (seed % 8);
    House house(cap);
    while (house.guests.size() < kGuests) house.guests.emplace_back(house.admission);
    for (int step = 0; step < 500; ++step) {
      take_a_random_step(house, random);
      CHECK_LE(house.seated(), cap);
      CHECK_LE(house.count(Dialing), std::max<size_t>(cap / 2, 1));
    }
    for (size_t round = 0; std::ranges::any_of(house.guests, &Guest::is_waiting); ++round) {
      CHECK_LE(round, 3 * kGuests);
      house.serve_after(500ms);
      CHECK_LE(house.seated(), cap);
      for (Guest& guest : house.guests) advance(guest);
    }
  }
}

Test(admission, takes_the_least_recently_used_and_the_busy_last) {
  House house(4);
  Guest& newest = house.add_settled(9);
  Guest& busy = house.add_settled(1);
  Guest& oldest = house.add_settled(2);
  Guest& older = house.add_settled(5);
  busy.busy = true;
  house.serve_after(1s);
  CHECK_EQ(house.count(Leaving), 0);
  size_t leaving = 0;
  for (const Guest* next : {&oldest, &older, &newest, &busy}) {
    CHECK(house.add(WantsToAccept).is_waiting());
    // One that is leaving already makes room for one that waits.
    for (int i = 0; i < 2; ++i) house.serve_after(1s);
    CHECK_EQ(next->standing, Leaving);
    CHECK_EQ(house.count(Leaving), ++leaving);
  }
}

Test(admission, lets_a_new_connection_stay_and_a_busy_one_longer) {
  House house(1);
  Guest& guest = house.add_settled(1);
  house.add(WantsToDial);
  house.serve_at_once();
  CHECK_EQ(guest.standing, Settled);
  guest.busy = true;
  house.admission.serve(house.start + 200ms);
  CHECK_EQ(guest.standing, Settled);
  house.serve_after(250ms);
  CHECK_EQ(guest.standing, Leaving);
}

Test(admission, paces_dials_in_order_and_passes_those_that_hang) {
  House house(0);
  for (int i = 0; i < 40; ++i) house.add(WantsToDial);
  house.serve_at_once();
  CHECK_EQ(house.count(Dialing), 16);
  CHECK(house.add(WantsToAccept).is_seated());

  house.guests[3].become(Settled);
  house.serve_at_once();
  CHECK_EQ(house.guests[16].standing, Dialing);
  CHECK_EQ(house.count(Dialing), 16);

  // Slow answers are no reason to send more requests, but a node that is not there is.
  house.serve_after(2s);
  CHECK_EQ(house.count(Dialing), 16);
  house.guests[0].unreachable = true;
  house.serve_after(2s);
  CHECK_EQ(house.count(Dialing), 17);
  house.serve_after(11s);
  CHECK_EQ(house.count(Dialing), 33);
  CHECK_EQ(house.count(Leaving), 0);
}

Test(admission, a_dial_gives_its_seat_to_the_next_only_if_its_peer_is_unreachable) {
  House house(2);
  Guest& hanging = house.add(WantsToDial);
  hanging.unreachable = true;
  house.serve_after(10s);
  CHECK_EQ(hanging.standing, Dialing);
  hanging.unreachable = false;
  const Guest& next = house.add(WantsToDial);
  house.serve_after(10s);
  CHECK_EQ(hanging.standing, Dialing);
  hanging.unreachable = true;
  for (int i = 0; i < 2; ++i) house.serve_after(1s);
  CHECK(hanging.must_dial_again);
  CHECK_EQ(next.standing, Dialing);
}

Test(admission, starves_neither_dials_nor_requests) {
  House house(2);
  house.add_settled(1);
  house.add_settled(1);
  for (int i = 0; i < 10; ++i) house.add(WantsToAccept);
  for (int i = 0; i < 10; ++i) house.add(WantsToDial);
  while (house.count(WantsToAccept) + house.count(WantsToDial) > 10) {
    house.serve_after(500ms);
    for (Guest& guest : house.guests) advance(guest);
  }
  CHECK_LE(house.count(WantsToDial), 6);
  CHECK_LE(house.count(WantsToAccept), 6);
}

Test(admission, a_lone_dial_yields_only_to_a_request_that_outranks_it) {
  House house(1);
  const Guest& dial = house.add(WantsToDial);
  Guest& request = house.add(WantsToAccept);
  house.serve_at_once();
  CHECK_EQ(dial.standing, Dialing);
  request.outranks = true;
  for (int i = 0; i < 2; ++i) house.serve_at_once();
  CHECK(dial.must_dial_again);
  CHECK_EQ(request.standing, Accepting);
}

Test(admission, makes_room_when_the_device_refuses_and_later_tries_for_more) {
  House house(0);
  Guest& first = house.add(WantsToDial);
  CHECK(!house.admission.wait_for_others(first));
  first.become(Settled);
  house.add_settled(1);

  Guest& refused = house.add(WantsToDial);
  CHECK(house.admission.wait_for_others(refused));
  refused.standing = WantsToDial;
  house.serve_after(500ms);
  CHECK_EQ(first.standing, Leaving);
  CHECK(refused.is_waiting());
  first.become(None);
  house.serve_at_once();
  CHECK_EQ(refused.standing, Dialing);

  const Guest& later = house.add(WantsToAccept);
  CHECK(later.is_waiting());
  house.serve_after(10s);
  CHECK_EQ(house.seated(), 3);
  CHECK_EQ(house.count(Leaving), 0);
}
