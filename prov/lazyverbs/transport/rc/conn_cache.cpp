#include "transport/rc/conn_cache.hpp"

#include <algorithm>

namespace lazyverbs::rc {
namespace {

using namespace std::chrono_literals;
using enum ConnCache::State;

// Requests are datagrams, and a lost one is repeated only after seconds.
constexpr size_t kMaxRecentConnects = 16;
// A connect no longer holds up the others after this, if its peer's node does not answer.
constexpr auto kRecentConnect = 1s;
// And after this in any case. Its peer is then stopped, rather than as busy as we are making it.
constexpr auto kSlowConnect = 8s;
// The least recently used is sought among so many, and the next search goes on from there.
constexpr size_t kCandidates = 32;
// Long enough for a reply, and for a busy connection, for a rendezvous.
constexpr auto kMinLifetime = 5ms;
constexpr auto kMinBusyLifetime = 250ms;
constexpr auto kSlowDisconnect = 2s;
constexpr auto kMemoryOfRefusal = 10s;

}  // namespace

ConnCache::ConnCache(const Executor& executor, size_t limit)
    : limit_(limit != 0 ? limit : SIZE_MAX), timer_(executor, [this] { serve(Clock::now()); }) {}

size_t ConnCache::slots_taken() const {
  return count(Connecting) + count(Accepting) + count(Established) + count(Closing);
}

bool ConnCache::anyone_waits() const { return count(WantsToConnect) + count(WantsToAccept) != 0; }

// An attempt to connect waits for a slot at its peer, so our own may take only half of ours.
size_t ConnCache::slots_for_connects() const { return std::max<size_t>(slots() / 2, 1); }

size_t ConnCache::connects_allowed(Clock::time_point now) {
  size_t recent = 0;
  List<Client>& connects = group(Connecting).members;
  for (Client* client = connects.empty() ? nullptr : &connects.back();
       client != nullptr && now - client->since_ < kSlowConnect;
       client = connects.before(*client)) {
    if (now - client->since_ < kRecentConnect || !client->seems_unreachable()) ++recent;
  }
  const size_t share = slots_for_connects();
  return std::min(share - std::min(share, count(Connecting)),
                  kMaxRecentConnects - std::min(kMaxRecentConnects, recent));
}

void ConnCache::move(Client& client, State state, Clock::time_point now) {
  if (client.slot_state_ != None) --group(client.slot_state_).size;
  client.detach();
  client.slot_state_ = state;
  client.since_ = now;
  if (state == None) return;
  group(state).members.push_back(client);
  ++group(state).size;
}

bool ConnCache::ask(Client& client, State want) {
  const State with_slot = want == WantsToConnect ? Connecting : Accepting;
  if (client.slot_state_ == with_slot) return true;
  if (client.slot_state_ == want) return false;
  const Clock::time_point now = Clock::now();
  move(client, None, now);
  const bool has_room = slots_taken() < slots() && count(WantsToAccept) == 0 &&
                        (want == WantsToAccept || (!anyone_waits() && connects_allowed(now) != 0));
  move(client, has_room ? with_slot : want, now);
  if (!has_room) timer_.arm({});
  return has_room;
}

void ConnCache::note(Client& client, State state) {
  if (client.slot_state_ == state) return;
  move(client, state, Clock::now());
  if (anyone_waits()) timer_.arm({});
}

bool ConnCache::wait_for_others(Client& client) {
  if (slots_taken() <= 1) return false;
  const Clock::time_point now = Clock::now();
  device_limit_ = slots_taken() - 1;
  device_limit_until_ = now + kMemoryOfRefusal;
  move(client, client.slot_state_ == Connecting ? WantsToConnect : WantsToAccept, now);
  timer_.arm({});
  return true;
}

void ConnCache::serve(Clock::time_point now) {
  if (now >= device_limit_until_) device_limit_ = SIZE_MAX;
  fill_slots(now);
  free_slots(now);
  // No event says that a connection or an attempt has become old enough to evict.
  if (anyone_waits()) timer_.arm(kMinLifetime);
}

void ConnCache::fill_slots(Clock::time_point now) {
  while (slots_taken() < slots()) {
    const bool may_connect = count(WantsToConnect) != 0 && connects_allowed(now) != 0;
    if (!may_connect && count(WantsToAccept) == 0) return;
    // A lone slot goes to a request first, since our connect may be waiting for its sender.
    const bool connects =
        count(WantsToAccept) == 0 || (may_connect && connects_have_turn_ && slots() > 1);
    connects_have_turn_ = !connects;
    Client& client = group(connects ? WantsToConnect : WantsToAccept).members.front();
    move(client, connects ? Connecting : Accepting, now);
    client.on_slot_granted();
  }
}

void ConnCache::free_slots(Clock::time_point now) {
  const size_t wanted =
      count(WantsToAccept) + std::min(count(WantsToConnect), connects_allowed(now));
  // One that is slow to leave has a stopped peer, and those in line must not wait for that.
  size_t soon_free = 0;
  for (const Client& client : group(Closing).members) {
    if (now - client.since_ < kSlowDisconnect) ++soon_free;
  }
  for (; wanted != 0 && slots_taken() - soon_free + wanted > slots(); ++soon_free) {
    Client* client = least_recently_used(now);
    if (client == nullptr) break;
    move(*client, Closing, now);
    client->evict();
  }
  if (count(Connecting) < slots_for_connects()) return;
  // Age alone would not do: on a busy node, cutting slow connects short lets none finish.
  for (Client& client : group(Connecting).members) {
    const bool is_hopeless = now - client.since_ >= kRecentConnect && client.seems_unreachable();
    if (is_hopeless && count(WantsToConnect) != 0) return client.evict();
  }
  // Endpoints with one slot each could all connect, and wait for one another in a circle.
  if (count(Connecting) < slots()) return;
  for (const Client& waiting : group(WantsToAccept).members) {
    if (waiting.outranks_connects()) return group(Connecting).members.front().evict();
  }
}

ConnCache::Client* ConnCache::least_recently_used(Clock::time_point now) {
  Client* best = nullptr;
  std::pair<bool, uint64_t> best_rank;
  List<Client>& established = group(Established).members;
  for (size_t left = std::min(count(Established), kCandidates); left != 0; --left) {
    Client& client = established.pop_front();
    established.push_back(client);
    const std::pair rank(client.is_busy(), client.last_use());
    const bool has_had_its_time =
        now - client.since_ >= (rank.first ? kMinBusyLifetime : kMinLifetime);
    if (has_had_its_time && (best == nullptr || rank < best_rank)) {
      best = &client;
      best_rank = rank;
    }
  }
  return best;
}

}  // namespace lazyverbs::rc
