#include "transport/rc/striper.hpp"

namespace lazyverbs::rc {

bool Striper::add(bool is_write, const ReplayLog::Access& access, Completion comp) {
  if (transfers_.full()) return false;
  backlog_ += access.size;
  unreported_ += access.size;
  const bool uses_lanes = access.memory != nullptr && unreported_ >= kLeastStriped - kSmallestSlice;
  lane_users_ += uses_lanes ? 1 : 0;
  transfers_.push_back({access, comp, is_write, uses_lanes});
  return true;
}

void Striper::schedule() {
  if (backlog_ == 0) return;
  const Clock::time_point now = Clock::now();
  for (size_t i = 0; i < transfers_.size(); ++i) {
    if (transfers_[i].assigned != transfers_[i].access.size) assign(transfers_[i], now);
  }
}

// The first is the ordered connection. Later transfers get their keys while earlier ones move.
size_t Striper::find_candidates(const StripedTransfer& transfer, std::span<Candidate> candidates) {
  const ReplayLog::Access& access = transfer.access;
  size_t count = 1;
  if (!transfer.uses_lanes) return count;
  for (Lane* lane : owner_.lanes_for_striping()) {
    if (!lane->is_usable()) continue;
    const RailKeys::Answer remote = owner_.key_on(lane->path().remote, access.remote, access.size);
    if (remote.state == RailKeys::Answer::State::None) continue;
    if (const auto local_key = local_key_on(*access.memory, lane->path().local))
      candidates[count++] = {lane, *local_key, remote};
  }
  return count;
}

void Striper::assign(StripedTransfer& transfer, Clock::time_point now) {
  std::array<Candidate, kMaxRails> candidates{};
  std::array<LaneLoad, kMaxRails> loads{};
  const size_t count = find_candidates(transfer, candidates);
  for (size_t i = 0; i < count; ++i) loads[i] = slices_of(candidates[i].lane).load(now);

  for (size_t i = 0, refusals = 0; refusals < count && transfer.assigned != transfer.access.size;
       i = (i + 1) % count) {
    const size_t left = transfer.access.size - transfer.assigned;
    size_t size = transfer.uses_lanes ? next_slice({loads.data(), count}, i, backlog_) : left;
    // No crumb is left over.
    if (size != 0 && left < size + kSmallestSlice / 2) size = left;
    if (size == 0 || !post(candidates[i], {&transfer, transfer.assigned, size}, now)) {
      ++refusals;
      continue;
    }
    refusals = 0;
    transfer.assigned += size;
    backlog_ -= size;
    for (size_t other = 0; other < count; ++other)
      slices_of(candidates[other].lane).note_others(size);
    loads[i] = slices_of(candidates[i].lane).load(now);
  }
}

bool Striper::post(const Candidate& candidate, const Slice& slice, Clock::time_point now) {
  const StripedTransfer& transfer = *slice.transfer;
  ReplayLog::Access part = transfer.access;
  part.remote.address += slice.offset;
  part.local += slice.offset;
  part.size = slice.size;
  if (slices_of(candidate.lane).full() || candidate.remote.is_awaited()) return false;
  const bool has_gone =
      candidate.lane == nullptr
          ? owner_.post_ordered(transfer.is_write, part)
          : candidate.lane->post(transfer.is_write,
                                 {part.memory->iova_of(part.local),
                                  static_cast<uint32_t>(part.size), candidate.local_key},
                                 {part.remote.address, candidate.remote.key});
  if (has_gone) slices_of(candidate.lane).push(slice, now);
  return has_gone;
}

bool Striper::take_over(Lane& lane) {
  SliceQueue& slices = lane.slices();
  while (!slices.empty() && post({}, slices.front(), Clock::now())) slices.pop();
  return slices.empty();
}

void Striper::on_done(Lane* lane, uint8_t local_rail) {
  const Slice slice = slices_of(lane).complete(Clock::now());
  slice.transfer->moved += slice.size;
  rails_.note_striped(local_rail, slice.size);
  while (!transfers_.empty() && transfers_.front().moved == transfers_.front().access.size) {
    const StripedTransfer done = transfers_.pop_front();
    unreported_ -= done.access.size;
    lane_users_ -= done.uses_lanes ? 1 : 0;
    owner_.report(done.comp, 0, 0);
  }
}

void Striper::on_refused(Lane* lane, int error, int device_status) {
  StripedTransfer& transfer = *slices_of(lane).front().transfer;
  transfer.error = error;
  transfer.device_status = device_status;
}

void Striper::fail_all(int error) {
  while (!ordered_.empty()) ordered_.pop();
  backlog_ = unreported_ = lane_users_ = 0;
  while (!transfers_.empty()) {
    const StripedTransfer failed = transfers_.pop_front();
    owner_.report(failed.comp, failed.error != 0 ? failed.error : error, failed.device_status);
  }
}

}  // namespace lazyverbs::rc
