#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <new>

#include "cq/completion.hpp"
#include "transport/ep.hpp"

namespace lazyverbs::rc {

// What a resumable session has taken on and the peer's adapter has not confirmed, in order, with a
// copy of each packet. The records from some point on are a backlog, which is still to be posted.
// It needs no device.
class ReplayLog : Immovable {
 public:
  enum class Kind : uint8_t { Packet, SolicitedPacket, Put, Get, Probe };

  // The body of the last three. A Put without `local` has its bytes behind this.
  struct Access {
    RemoteMemory remote;
    std::byte* local;
    size_t size;
    // Null if the bytes are to be copied.
    const Registration* memory;
  };

  struct Record {
    Completion comp;
    // Once it is posted: the send queue's count of requests, with its last.
    uint32_t sequence;
    uint16_t size;
    Kind kind;
    // The peer has it from an earlier connection, and only its completion is still owed.
    bool has_arrived;

    bool is_packet() const { return kind <= Kind::SolicitedPacket; }
    std::byte* body() { return reinterpret_cast<std::byte*>(this + 1); }
    Access& access() { return *reinterpret_cast<Access*>(this + 1); }
  };

  ReplayLog() = default;
  ~ReplayLog() { clear(); }

  // For the short path. It is false while there is a backlog.
  [[gnu::always_inline]] bool has_room(size_t size) const {
    return footprint(size) <= static_cast<size_t>(limit_ - tail_);
  }
  // A record that is posted at once.
  [[gnu::always_inline]] Record& add_posted(Kind kind, size_t size, Completion comp,
                                            uint32_t sequence) {
    auto* record = new (tail_) Record{comp, sequence, static_cast<uint16_t>(size), kind, false};
    tail_ += footprint(size);
    if (record->is_packet()) ++packets_;
    return *record;
  }
  // For the latest, if the device has refused it.
  [[gnu::cold]] void take_back() noexcept;

  // It begins a backlog, of which there must be none. Null without memory. `posted` is the send
  // queue's count.
  Record* add(Kind kind, size_t size, Completion comp, uint32_t posted) noexcept;
  // Null if there is no backlog.
  Record* next_to_post() const { return backlog_.record; }
  void note_posted(uint32_t sequence);

  // Frees some of the records whose sequence is at most `confirmed`.
  void trim(uint32_t confirmed) noexcept;
  // The connection has ended. This drops all such records, and makes the rest a backlog.
  void rewind(uint32_t confirmed) noexcept;
  // After that: the peer has had so many packets since the session began. False if it cannot have.
  [[nodiscard]] bool skip_arrived(uint32_t packets);
  // Whether any record has been dropped since the last call.
  bool take_progress() { return std::exchange(has_dropped_, false); }

  // The backlog, from the oldest.
  template <class Visit>
  void for_each_unposted(Visit visit) const {
    for (Cursor at = backlog_; at.record != nullptr; at = after(at)) visit(*at.record);
  }
  // For a new session.
  void clear() noexcept;

 private:
  // Its records follow it in memory.
  struct Chunk {
    Chunk* next = nullptr;
    std::byte* begin;
    std::byte* capacity_end;
    // These two count once it has a next.
    std::byte* end = nullptr;
    uint32_t last_sequence = 0;
  };

  struct Cursor {
    Chunk* chunk = nullptr;
    Record* record = nullptr;
  };

  static constexpr size_t footprint(size_t size) {
    return (sizeof(Record) + size + 7) & ~size_t{7};
  }
  // The first record from there on.
  Cursor from(Chunk* chunk, std::byte* place) const;
  Cursor after(Cursor at) const {
    return from(at.chunk, reinterpret_cast<std::byte*>(at.record) + footprint(at.record->size));
  }
  bool grow(size_t size, uint32_t posted) noexcept;
  void drop_first_chunk() noexcept;
  void set_backlog(Cursor first);

  std::byte* tail_ = nullptr;
  // The end of the last chunk, or tail_ while there is a backlog.
  std::byte* limit_ = nullptr;
  // Since the session began.
  uint32_t packets_ = 0;
  bool has_dropped_ = false;
  Cursor backlog_;
  // It owns the chunks.
  Chunk* first_ = nullptr;
  Chunk* last_ = nullptr;
};

}  // namespace lazyverbs::rc
