#include "transport/rc/paths.hpp"

#include <algorithm>
#include <tuple>

#include "util/result.hpp"

namespace lazyverbs::rc {
namespace {

// After this, a failure says nothing of what works now.
constexpr auto kMemoryOfFailure = std::chrono::seconds(60);

bool share_subnet(const RailAddress& a, const RailAddress& b) {
  if (a.is_set == 0 || b.is_set == 0) return false;
  unsigned bits = std::min(a.prefix_bits, b.prefix_bits);
  for (size_t byte = 0; byte < a.ip.size() && bits != 0; ++byte) {
    const unsigned kept = std::min(bits, 8U);
    if ((a.ip[byte] ^ b.ip[byte]) >> (8 - kept) != 0) return false;
    bits -= kept;
  }
  return true;
}

bool is_routed(const RailAddress& address, const Paths::Addresses& others) {
  return address.is_set != 0 && std::ranges::none_of(others, [&](const RailAddress& other) {
           return share_subnet(address, other);
         });
}

}  // namespace

bool Paths::exists(Path path) const {
  const RailAddress& own = own_[path.local];
  const RailAddress& other = remote_[path.remote];
  return share_subnet(own, other) || (is_routed(own, remote_) && is_routed(other, own_));
}

template <class Visit>
void Paths::for_each(Visit visit) const {
  for (size_t apart = 0; apart < kMaxRails; ++apart) {
    for (uint8_t local = 0; local < kMaxRails; ++local) {
      const Path path{local, static_cast<uint8_t>((local + apart) % kMaxRails)};
      if (exists(path)) visit(path);
    }
  }
}

size_t Paths::count() const {
  size_t count = 0;
  for_each([&](Path /*path*/) { ++count; });
  return count;
}

Path Paths::preferred() const {
  std::optional<Path> first;
  for_each([&](Path path) { first = first.value_or(path); });
  return first.value_or(Path());
}

Path Paths::choose(Path current, RailSet up, Clock::time_point now) const {
  const auto is_up = [&](Path path) { return (up >> path.local & 1) != 0; };
  if (exists(current) && is_up(current) && !has_failed(current)) return current;
  const auto rank_of = [&](Path path) {
    Clock::time_point own_failure;
    Clock::time_point failure_at_an_end;
    for (const Failure& each : failures_) {
      if (each.is_repaired || now - each.time > kMemoryOfFailure) continue;
      if (each.path == path) own_failure = each.time;
      if (each.path.local == path.local || each.path.remote == path.remote)
        failure_at_an_end = std::max(failure_at_an_end, each.time);
    }
    return std::tuple(!is_up(path), own_failure, failure_at_an_end);
  };
  std::optional<Path> best;
  for_each([&](Path path) {
    if (!best || rank_of(path) < rank_of(*best)) best = path;
  });
  return best.value_or(current);
}

Paths::Disjoint Paths::beside(Path ordered) const {
  Disjoint result;
  unsigned locals = 1U << ordered.local;
  unsigned remotes = 1U << ordered.remote;
  for_each([&](Path path) {
    if (((locals >> path.local | remotes >> path.remote) & 1) != 0) return;
    locals |= 1U << path.local;
    remotes |= 1U << path.remote;
    result.paths[result.count++] = path;
  });
  return result;
}

const Paths::Failure* Paths::failure_of(Path path) const {
  const auto found = std::ranges::find(failures_, path, &Failure::path);
  return found != failures_.end() ? &*found : nullptr;
}

void Paths::note_failure(Path path, Clock::time_point now) noexcept {
  const auto found = std::ranges::find(failures_, path, &Failure::path);
  if (found == failures_.end()) {
    without_exceptions([&] { return failures_.push_back({path, now}), 0; });
    return;
  }
  if (found->is_repaired)
    found->in_a_row = now - found->time < kMemoryOfFailure ? found->in_a_row + 1 : 0;
  found->time = now;
  found->is_repaired = false;
}

void Paths::note_working(Path path) {
  const auto found = std::ranges::find(failures_, path, &Failure::path);
  if (found != failures_.end()) found->is_repaired = true;
}

bool Paths::has_failed(Path path) const {
  const Failure* failure = failure_of(path);
  return failure != nullptr && !failure->is_repaired;
}

unsigned Paths::probes_needed(Path path) const {
  constexpr unsigned kFewest = 5;
  constexpr unsigned kMostDoublings = 4;
  return has_failed(path) ? kFewest << std::min(failure_of(path)->in_a_row, kMostDoublings) : 0;
}

}  // namespace lazyverbs::rc
