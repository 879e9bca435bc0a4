#include "link/rc/admission.hpp"

#include <algorithm>

namespace lazyverbs::rc {
namespace {

using namespace std::chrono_literals;
using enum Admission::Standing;

// Requests are datagrams, and a lost one is repeated only after seconds.
constexpr size_t kMaxBriskDials = 16;
// A dial no longer holds up the others after this, if its peer's node does not answer.
constexpr auto kBriskDial = 1s;
// And after this in any case. Its peer is then stopped, rather than as busy as we are making it.
constexpr auto kSlowDial = 8s;
// The least recently used is sought among so many, and the next search goes on from there.
constexpr size_t kCandidates = 32;
// Long enough for a reply, and for a busy connection, for a rendezvous.
constexpr auto kLeastStay = 5ms;
constexpr auto kLeastBusyStay = 250ms;
constexpr auto kBriskParting = 2s;
constexpr auto kMemoryOfRefusal = 10s;

}  // namespace

Admission::Admission(const Executor& executor, size_t limit)
    : limit_(limit != 0 ? limit : SIZE_MAX), timer_(executor, [this] { serve(Clock::now()); }) {}

size_t Admission::seats_taken() const {
  return count(Dialing) + count(Accepting) + count(Settled) + count(Leaving);
}

bool Admission::anyone_waits() const { return count(WantsToDial) + count(WantsToAccept) != 0; }

// Dials wait for other endpoints' seats, so they may not have all of ours.
size_t Admission::seats_for_dials() const { return std::max<size_t>(seats() / 2, 1); }

size_t Admission::dials_allowed(Clock::time_point now) {
  size_t brisk = 0;
  List<Tenant>& dials = group(Dialing).members;
  for (Tenant* tenant = dials.empty() ? nullptr : &dials.back();
       tenant != nullptr && now - tenant->since_ < kSlowDial; tenant = dials.before(*tenant)) {
    if (now - tenant->since_ < kBriskDial || !tenant->seems_unreachable()) ++brisk;
  }
  const size_t share = seats_for_dials();
  return std::min(share - std::min(share, count(Dialing)),
                  kMaxBriskDials - std::min(kMaxBriskDials, brisk));
}

void Admission::move(Tenant& tenant, Standing standing, Clock::time_point now) {
  if (tenant.standing_ != None) --group(tenant.standing_).size;
  tenant.detach();
  tenant.standing_ = standing;
  tenant.since_ = now;
  if (standing == None) return;
  group(standing).members.push_back(tenant);
  ++group(standing).size;
}

bool Admission::ask(Tenant& tenant, Standing want) {
  const Standing seated = want == WantsToDial ? Dialing : Accepting;
  if (tenant.standing_ == seated) return true;
  if (tenant.standing_ == want) return false;
  const Clock::time_point now = Clock::now();
  move(tenant, None, now);
  const bool has_room = seats_taken() < seats() && count(WantsToAccept) == 0 &&
                        (want == WantsToAccept || (!anyone_waits() && dials_allowed(now) != 0));
  move(tenant, has_room ? seated : want, now);
  if (!has_room) timer_.arm({});
  return has_room;
}

void Admission::note(Tenant& tenant, Standing standing) {
  if (tenant.standing_ == standing) return;
  move(tenant, standing, Clock::now());
  if (anyone_waits()) timer_.arm({});
}

bool Admission::wait_for_others(Tenant& tenant) {
  if (seats_taken() <= 1) return false;
  const Clock::time_point now = Clock::now();
  device_limit_ = seats_taken() - 1;
  device_limit_until_ = now + kMemoryOfRefusal;
  move(tenant, tenant.standing_ == Dialing ? WantsToDial : WantsToAccept, now);
  timer_.arm({});
  return true;
}

void Admission::serve(Clock::time_point now) {
  if (now >= device_limit_until_) device_limit_ = SIZE_MAX;
  fill_seats(now);
  free_seats(now);
  // Stays and dials grow old without an event.
  if (anyone_waits()) timer_.arm(kLeastStay);
}

void Admission::fill_seats(Clock::time_point now) {
  while (seats_taken() < seats()) {
    const bool may_dial = count(WantsToDial) != 0 && dials_allowed(now) != 0;
    if (!may_dial && count(WantsToAccept) == 0) return;
    // A lone seat goes to a request first, since our dial may be waiting for its sender.
    const bool dials = count(WantsToAccept) == 0 || (may_dial && dials_have_turn_ && seats() > 1);
    dials_have_turn_ = !dials;
    Tenant& tenant = group(dials ? WantsToDial : WantsToAccept).members.front();
    move(tenant, dials ? Dialing : Accepting, now);
    tenant.on_seated();
  }
}

void Admission::free_seats(Clock::time_point now) {
  const size_t wanted = count(WantsToAccept) + std::min(count(WantsToDial), dials_allowed(now));
  // One that is slow to leave has a stopped peer, and those in line must not wait for that.
  size_t soon_free = 0;
  for (const Tenant& tenant : group(Leaving).members) {
    if (now - tenant.since_ < kBriskParting) ++soon_free;
  }
  for (; wanted != 0 && seats_taken() - soon_free + wanted > seats(); ++soon_free) {
    Tenant* tenant = least_recently_used(now);
    if (tenant == nullptr) break;
    move(*tenant, Leaving, now);
    tenant->vacate();
  }
  if (count(Dialing) < seats_for_dials()) return;
  // Age alone would not do: on a busy node, cutting slow dials short lets none finish.
  for (Tenant& tenant : group(Dialing).members) {
    const bool is_hopeless = now - tenant.since_ >= kBriskDial && tenant.seems_unreachable();
    if (is_hopeless && count(WantsToDial) != 0) return tenant.vacate();
  }
  // Endpoints with one seat each could all dial, and wait for one another in a circle.
  if (count(Dialing) < seats()) return;
  for (const Tenant& waiting : group(WantsToAccept).members) {
    if (waiting.outranks_dials()) return group(Dialing).members.front().vacate();
  }
}

Admission::Tenant* Admission::least_recently_used(Clock::time_point now) {
  Tenant* best = nullptr;
  std::pair<bool, uint64_t> best_rank;
  List<Tenant>& settled = group(Settled).members;
  for (size_t left = std::min(count(Settled), kCandidates); left != 0; --left) {
    Tenant& tenant = settled.pop_front();
    settled.push_back(tenant);
    const std::pair rank(tenant.is_busy(), tenant.last_use());
    const bool has_had_its_time = now - tenant.since_ >= (rank.first ? kLeastBusyStay : kLeastStay);
    if (has_had_its_time && (best == nullptr || rank < best_rank)) {
      best = &tenant;
      best_rank = rank;
    }
  }
  return best;
}

}  // namespace lazyverbs::rc
