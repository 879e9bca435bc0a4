#include "rdm/flow_control.hpp"

namespace lazyverbs {
namespace {

// What any peer may have in unexpected messages, so that one's flood does not slow the others.
constexpr size_t kAllowance = 16 * kKiB;
// Patterns that a peek has asked for: those kept between listings, and those that one looks for.
constexpr size_t kKeptPeeks = 64;
constexpr size_t kMaxPeeks = 4096;

// Far above what can be on its way when a peer is throttled.
size_t flood_margin() { return 64 * kMiB + settings().max_receive_buffers * kMaxPacket; }

}  // namespace

FlowControl::FlowControl(Sender& sender, const UnexpectedMsgs& unexpected, const Matcher& tagged,
                         const Matcher& untagged)
    : sender_(sender),
      unexpected_(unexpected),
      tagged_(tagged),
      untagged_(untagged),
      limit_(settings().unexpected_limit),
      flood_limit_(limit_ + flood_margin()) {}

// Always waiting for the end would list everything for each receive, and never waiting would starve
// the last. So listings run to lengths of 1, 2, 1, 4, 1, 2, 1, 8 and so on, times a step.
bool FlowControl::Throttled::may_start_over() const {
  constexpr uint64_t kStep = 64;
  return is_at_end || listed >= kStep << std::countr_one(cut_short);
}

void FlowControl::Throttled::forget_found(const Listed& message) {
  for (Peek& each : peeks) {
    if (each.found && each.found->sender_id == message.sender_id) each.found.reset();
  }
}

FlowControl::Throttled* FlowControl::find(const Peer* peer) {
  for (auto [each, end] = throttled_.equal_range(peer->source); each != end; ++each) {
    if (&each->second.peer == peer) return &each->second;
  }
  return nullptr;
}

void FlowControl::forget(const Peer& peer) noexcept {
  const auto [first, end] = throttled_.equal_range(peer.source);
  const auto found =
      std::find_if(first, end, [&](const auto& each) { return &each.second.peer == &peer; });
  if (found != end) throttled_.erase(found);
}

void FlowControl::throttle(Peer& peer) {
  if (peer.unexpected_bytes < kAllowance || find(&peer) != nullptr) return;
  start_listing(throttled_.emplace(peer.source, peer)->second);
}

void FlowControl::resume_some(Peer& peer) noexcept try {
  if (peer.unexpected_bytes < kAllowance / 2 && find(&peer) != nullptr) resume(peer);
  while (unexpected_.bytes() < limit_ / 2 && !throttled_.empty())
    resume(throttled_.begin()->second.peer);
} catch (const std::bad_alloc&) {
  // The rest stay throttled, which is only slower, until the next message is taken.
  return;
}

void FlowControl::resume(Peer& peer) {
  sender_.send_control(peer, PackedHeader({.type = PacketType::FlowControl, .id = 0}));
  forget(peer);
}

void FlowControl::start_listing(Throttled& state) noexcept {
  if (++listings_ == 0) ++listings_;
  sender_.send_control_or_abort(state.peer, {.type = PacketType::FlowControl, .id = listings_});
  state.detach();
  state.listing = listings_;
  state.newest.reset();
  state.cut_short = state.is_at_end ? 0 : state.cut_short + 1;
  state.listed = 0;
  state.is_at_end = false;
  for (Peek& each : state.peeks) each.is_current = true;
}

// Now, or else once this listing has gone far enough.
void FlowControl::list_again(Throttled& state) noexcept {
  state.detach();
  if (state.newest && state.may_start_over()) start_listing(state);
}

std::optional<uint64_t> FlowControl::newest_receive_for(const Listed& message, uint32_t listing) {
  const Throttled* state = find(message.arrival.source);
  if (state == nullptr || state->listing != listing) return std::nullopt;
  if (!state->newest) return UINT64_MAX;
  return (*state->newest)[(message.arrival.envelope.flags & FI_TAGGED) != 0 ? 1 : 0];
}

void FlowControl::on_listed(const Listed& message, bool is_taken, bool is_last) {
  const auto& [source, envelope, size] = message.arrival;
  Throttled& state = *find(source);
  if (!is_taken && !state.newest) {
    state.newest = {untagged_.sequence(), tagged_.sequence()};
    up_to_date_.push_back(state);
  }
  if (is_taken) {
    state.forget_found(message);
  } else if ((envelope.flags & FI_TAGGED) != 0) {
    for (Peek& each : state.peeks) {
      if (!each.found && each.is_current && each.pattern.matches(source->source, envelope.tag))
        each.found = message;
    }
  }
  state.is_at_end = is_last;
  ++state.listed;
  if (!state.attached()) list_again(state);
}

void FlowControl::on_posted(const Pattern& pattern) noexcept {
  if (pattern.source == nullptr) {
    while (!up_to_date_.empty()) list_again(up_to_date_.front());
    return;
  }
  for (auto [each, end] = throttled_.equal_range(pattern.source); each != end; ++each)
    list_again(each->second);
}

std::optional<Listed> FlowControl::peek(const Pattern& pattern) {
  auto [each, end] = pattern.source != nullptr ? throttled_.equal_range(pattern.source)
                                               : std::pair(throttled_.begin(), throttled_.end());
  for (; each != end; ++each) {
    if (std::optional<Listed> found = peek(each->second, pattern)) return found;
  }
  return std::nullopt;
}

std::optional<Listed> FlowControl::peek(Throttled& state, const Pattern& pattern) {
  const auto known = std::ranges::find(state.peeks, pattern, &Peek::pattern);
  if (known != state.peeks.end()) return known->found;
  // Only once they have had a whole listing, or the same ones might always be left out.
  if (state.peeks.size() >= kKeptPeeks && state.attached() && state.is_at_end) {
    if (state.peeks.size() == kMaxPeeks) state.peeks.clear();
    std::erase_if(state.peeks, [](const Peek& each) { return !each.found; });
  }
  if (state.peeks.size() == kMaxPeeks) return std::nullopt;
  state.peeks.push_back({.pattern = pattern, .is_current = !state.newest});
  list_again(state);
  return std::nullopt;
}

void FlowControl::on_claimed(const Listed& message) noexcept {
  Throttled& state = *find(message.arrival.source);
  state.forget_found(message);
  sender_.send_control_or_abort(state.peer, {.type = PacketType::Held, .id = message.sender_id});
  // The listing under way may still name it.
  start_listing(state);
}

}  // namespace lazyverbs
