#include "transport/rc/replay_log.hpp"

#include <algorithm>

namespace lazyverbs::rc {
namespace {

bool is_confirmed(uint32_t sequence, uint32_t confirmed) {
  return static_cast<int32_t>(sequence - confirmed) <= 0;
}

}  // namespace

void ReplayLog::take_back() noexcept {
  std::byte* latest = last_->begin;
  const auto record = [&] { return reinterpret_cast<Record*>(latest); };
  while (latest + footprint(record()->size) != tail_) latest += footprint(record()->size);
  if (record()->is_packet()) --packets_;
  tail_ = latest;
}

ReplayLog::Record* ReplayLog::add(Kind kind, size_t size, Completion comp,
                                  uint32_t posted) noexcept {
  if (!has_room(size) && !grow(size, posted)) return nullptr;
  Record& record = add_posted(kind, size, comp, 0);
  set_backlog({last_, &record});
  return &record;
}

// Chunks double, so that a peer that is seldom sent to costs little.
bool ReplayLog::grow(size_t size, uint32_t posted) noexcept {
  constexpr size_t kSmallest = 512;
  constexpr size_t kLargest = 8192;
  const size_t before =
      last_ != nullptr ? static_cast<size_t>(last_->capacity_end - last_->begin) : 0;
  const size_t capacity = std::max(footprint(size), std::clamp(2 * before, kSmallest, kLargest));
  auto* memory = static_cast<std::byte*>(::operator new(sizeof(Chunk) + capacity, std::nothrow));
  if (memory == nullptr) return false;
  auto* chunk = new (memory)
      Chunk{.begin = memory + sizeof(Chunk), .capacity_end = memory + sizeof(Chunk) + capacity};
  if (last_ != nullptr) {
    last_->next = chunk;
    last_->end = tail_;
    last_->last_sequence = posted;
  } else {
    first_ = chunk;
  }
  last_ = chunk;
  tail_ = chunk->begin;
  limit_ = chunk->capacity_end;
  return true;
}

ReplayLog::Cursor ReplayLog::from(Chunk* chunk, std::byte* place) const {
  while (chunk != last_ && place == chunk->end) {
    chunk = chunk->next;
    place = chunk->begin;
  }
  return chunk == last_ && place == tail_ ? Cursor()
                                          : Cursor{chunk, reinterpret_cast<Record*>(place)};
}

void ReplayLog::set_backlog(Cursor first) {
  backlog_ = first;
  limit_ = first.record != nullptr || last_ == nullptr ? tail_ : last_->capacity_end;
}

void ReplayLog::note_posted(uint32_t sequence) {
  backlog_.record->sequence = backlog_.chunk->last_sequence = sequence;
  set_backlog(after(backlog_));
}

void ReplayLog::drop_first_chunk() noexcept {
  ::operator delete(std::exchange(first_, first_->next));
}

void ReplayLog::trim(uint32_t confirmed) noexcept {
  while (first_ != last_ && first_ != backlog_.chunk &&
         is_confirmed(first_->last_sequence, confirmed)) {
    drop_first_chunk();
    has_dropped_ = true;
  }
}

void ReplayLog::rewind(uint32_t confirmed) noexcept {
  if (first_ == nullptr) return;
  Cursor kept = from(first_, first_->begin);
  for (; kept.record != backlog_.record && is_confirmed(kept.record->sequence, confirmed);
       kept = after(kept))
    has_dropped_ = true;
  while (first_ != (kept.record != nullptr ? kept.chunk : last_)) drop_first_chunk();
  first_->begin = kept.record != nullptr ? reinterpret_cast<std::byte*>(kept.record) : tail_;
  set_backlog(kept);
}

// A packet arrives after the writes before it. A read's answer may have been lost all the same, but
// nobody wants that of a probe.
bool ReplayLog::skip_arrived(uint32_t packets) {
  uint32_t in_log = 0;
  for_each_unposted([&](const Record& record) { in_log += record.is_packet() ? 1 : 0; });
  uint32_t left = packets - (packets_ - in_log);
  if (left > in_log) return false;
  for (Cursor at = backlog_; left != 0; at = after(at)) {
    at.record->has_arrived = at.record->kind != Kind::Get;
    if (at.record->is_packet()) --left;
  }
  return true;
}

void ReplayLog::clear() noexcept {
  while (first_ != nullptr) drop_first_chunk();
  last_ = nullptr;
  tail_ = nullptr;
  packets_ = 0;
  set_backlog({});
}

}  // namespace lazyverbs::rc
