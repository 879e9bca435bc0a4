// A queue of records in shared memory, with one writer and one reader and no lock.
//
// A record starts on a cache line with one word, which the writer stores last. The reader watches
// just that word, so a small message costs one transfer of one line. The memory goes on for
// kMaxRecordSpan bytes past the ring's end, so no record wraps.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>

#include "transport/ep.hpp"

namespace lazyverbs::shm {

enum class RecordKind : uint8_t {
  // For the transport's user.
  Packet = 0,
  // Requests, each an Access. Write has the bytes behind it, and Fetch says where they are.
  Write = 1,
  Fetch = 2,
  Read = 3,
  Check = 4,
  // Answers: a count of requests that have succeeded, or the bytes for a Read.
  Served = 5,
  Contents = 6,
  // A request too: a packet, answered once the transport's user has dealt with it.
  ServedPacket = 7,
  // In place of a copy across processes: an Access to bytes of a message or of a region, and those
  // bytes or none. They have an order of their own, and pass all other records.
  CopyRequest = 8,
  CopyData = 9,
  RegionCopyRequest = 10,
  // Empty: the CopyOffer of the side that sends this is open. It too passes all others.
  CopyOffered = 11,
  // Empty, and ignored.
  Padding = 12,
  // A request: a Write with the application's own key and address. If it is refused, that is its
  // answer, and the connection goes on.
  KeyedWrite = 13,
  Refused = 14,
};

inline constexpr uint32_t kLine = 64;
inline constexpr uint32_t kRecordHeader = 8;

// The largest body of a record of one line.
inline constexpr size_t kOneLine = kLine - kRecordHeader;

[[gnu::always_inline]] constexpr size_t span_of(size_t size) {
  // Where the compiler knows that, the rest of a small record's arithmetic folds away.
  if (__builtin_constant_p(size <= kOneLine) && size <= kOneLine) return kLine;
  return (kRecordHeader + size + kLine - 1) & ~size_t{kLine - 1};
}

inline constexpr size_t kMaxRecordSpan = span_of(kMaxPacket);

// The word that starts a record: its place in the stream, its size and its kind.
struct RecordWord {
  uint64_t bits;

  // Never zero, as fresh memory is.
  static constexpr uint32_t stamp_for(uint64_t position) {
    return static_cast<uint32_t>(position) + 1;
  }
  static constexpr RecordWord of(uint64_t position, RecordKind kind, size_t size) {
    return {stamp_for(position) | size << 32 | uint64_t{static_cast<uint8_t>(kind)} << 56};
  }

  uint32_t stamp() const { return static_cast<uint32_t>(bits); }
  // Above kMaxPacket for every other kind, so that one comparison finds a good packet.
  size_t packet_size() const { return bits >> 32; }
  size_t size() const { return packet_size() & 0xffffff; }
  RecordKind kind() const { return static_cast<RecordKind>(bits >> 56); }
};

using SharedWord = std::atomic<uint64_t>;
static_assert(SharedWord::is_always_lock_free);

class RingWriter {
 public:
  // `size` is a power of two.
  RingWriter(std::byte* memory, uint32_t size)
      : memory_(memory), mask_(size - 1), limit_(capacity()) {}

  bool fits(size_t size) const { return position_ + span_of(size) <= limit_; }
  uint64_t position() const { return position_; }
  // Learns how far the reader has come. False if it cannot have.
  [[nodiscard]] bool free_up_to(uint64_t read) {
    if (read > position_ || read + capacity() < limit_) return false;
    limit_ = read + capacity();
    return true;
  }

  // Starts taking the next record's cache line from the reader.
  void prepare() const {
#ifdef __x86_64__
    // The built-in gives this only for some -march.
    asm volatile("prefetchw %0" : : "m"(*body()));
#else
    __builtin_prefetch(body(), 1);
#endif
  }
  // The same for the lines after that one. It takes stores, since some processors drop a prefetch
  // of
  // a line that they share.
  void prepare_payload(size_t span) const {
    const uint64_t end = std::min(position_ + std::min(span, 4 * kMaxRecordSpan), limit_);
    for (uint64_t at = position_ + kLine; at < end; at += kLine)
      *static_cast<volatile std::byte*>(memory_ + (at & mask_)) = {};
  }
  // After fits(): fill body(), then publish it.
  std::byte* body() const { return memory_ + (position_ & mask_) + kRecordHeader; }
  [[gnu::always_inline]] void publish(std::byte* body, RecordKind kind, size_t size) {
    const uint64_t position = position_;
    const uint64_t next = position_ = position + span_of(size);
    // Bytes of the last lap could pass for the next record's word.
    if (next < payload_until_) {
      SharedWord& following = word_before(this->body());
      if (RecordWord{following.load(std::memory_order_relaxed)}.stamp() ==
          RecordWord::stamp_for(next)) {
        following.store(0, std::memory_order_relaxed);
      }
    }
    if (size > kOneLine) payload_until_ = next + mask_;
    word_before(body).store(RecordWord::of(position, kind, size).bits, std::memory_order_release);
  }

 private:
  static SharedWord& word_before(std::byte* body) {
    return *reinterpret_cast<SharedWord*>(body - kRecordHeader);
  }
  // One line stays free, for the word after the last record.
  uint64_t capacity() const { return mask_ + 1 - kLine; }

  std::byte* memory_;
  uint64_t mask_;
  uint64_t position_ = 0;
  uint64_t limit_;
  // From here on, each line of the last lap began a record.
  uint64_t payload_until_ = 0;
};

class RingReader {
 public:
  // One that never has a record.
  constexpr RingReader() = default;
  RingReader(const std::byte* memory, uint32_t size)
      : next_(reinterpret_cast<const SharedWord*>(memory)), memory_(memory), mask_(size - kLine) {}

  // The writer may change the memory at any time, so use the copy that this gives.
  RecordWord peek() const { return {next_->load(std::memory_order_acquire)}; }
  bool begins_record(RecordWord word) const {
    return word.stamp() == static_cast<uint32_t>(stamp_);
  }
  bool has_record() const { return begins_record(peek()); }

  // Asks for the next record's first lines all at once. From the last, so that the processor does
  // not
  // guess at more, and take from the writer the lines that it has prepared.
  void prefetch(size_t size) const {
    constexpr size_t kMostPrefetched = 1024;
    for (size_t at = std::min(span_of(size), kMostPrefetched) - kLine; at != 0; at -= kLine)
      __builtin_prefetch(reinterpret_cast<const std::byte*>(next_) + at);
  }
  // Steps over a record of at most kMaxPacket bytes. They last until position() is made known.
  Bytes take(size_t size) {
    const std::byte* body = reinterpret_cast<const std::byte*>(next_) + kRecordHeader;
    stamp_ += span_of(size);
    next_ = reinterpret_cast<const SharedWord*>(memory_ + (stamp_ & mask_));
    return {body, size};
  }
  uint64_t position() const { return stamp_ - RecordWord::stamp_for(0); }
  bool has_passed(uint64_t position) const { return stamp_ > position; }
  void stop() { next_ = &kNoRecord; }
  bool is_stopped() const { return next_ == &kNoRecord; }

 private:
  static constexpr SharedWord kNoRecord = 0;

  const SharedWord* next_ = &kNoRecord;
  // The next record's stamp, with the position's upper bits.
  uint64_t stamp_ = RecordWord::stamp_for(0);
  const std::byte* memory_ = nullptr;
  uint64_t mask_ = 0;
};

}  // namespace lazyverbs::shm
