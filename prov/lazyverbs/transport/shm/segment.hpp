#pragma once

#include "transport/shm/ring.hpp"
#include "transport/shm/shared_copy.hpp"
#include "util/shared_file.hpp"

namespace lazyverbs::shm {

// What one end of a connection shows the other. Each part has a pair of cache lines to itself,
// because processors fetch them in pairs.
struct FifoCtl {
  // Read for every record, and seldom written.
  alignas(2 * kLine) std::atomic<uint32_t> closed;
  // It polls its incoming ring, and needs no doorbell.
  std::atomic<uint32_t> polling;
  // Its application seems not to poll. The peer takes this flag, and wakes the async thread.
  std::atomic<uint32_t> unattended;
  // It can read the peer's memory.
  std::atomic<uint32_t> can_cma;
  // The number of the request that it refused, counting from 1.
  SharedWord refused;
  // Where it has this structure, for the peer to try reading.
  SharedWord own_address;
  // It keeps records in its own memory until the copies that it asked for have come, and wants no
  // more.
  std::atomic<uint32_t> deferring;
  // Its process id, as it knows it, while it takes offers to write.
  std::atomic<pid_t> writer;

  // The position up to which it has read.
  alignas(2 * kLine) SharedWord read;
  // The peer wants its doorbell rung when that moves.
  std::atomic<uint32_t> room_wanted;

  alignas(2 * kLine) CopyOffer offer;
};

// The memory of one connection: a page with both FifoCtls, the acceptor's first, and then the ring
// that each reads.
//
// A record may run past the end of its ring. There it finds the ring's start mapped again; or, if
// the ring is smaller than a page, spare bytes.
class Segment {
 public:
  enum class End : uint8_t { Acceptor, Connector };

  static constexpr uint32_t kSmallestRing = 16 << 10;
  static constexpr uint32_t kLargestRing = 256 << 10;

  // For an endpoint whose rings have `ring_bytes` so far: early peers get large ones.
  static uint32_t affordable_ring_size(size_t ring_bytes, size_t page = page_size());
  static size_t file_size(uint32_t ring_size, size_t page = page_size());
  // Checks both, since they may come from the peer.
  static Result<Segment> map(const Fd& file, uint32_t ring_size, End end,
                             size_t page = page_size());

  uint32_t ring_size() const { return ring_size_; }
  FifoCtl& own_ctl() const { return ctls()[own_]; }
  FifoCtl& peer_ctl() const { return ctls()[1 - own_]; }
  RingReader reader() const { return {ring(own_), ring_size_}; }
  RingWriter writer() const { return {ring(1 - own_), ring_size_}; }

 private:
  std::byte* ring(size_t end) const { return memory_.data() + first_ring_ + end * ring_stride_; }
  FifoCtl* ctls() const { return reinterpret_cast<FifoCtl*>(memory_.data()); }

  Mapping memory_;
  uint32_t ring_size_ = 0;
  uint32_t first_ring_ = 0;
  uint32_t ring_stride_ = 0;
  size_t own_ = 0;
};

}  // namespace lazyverbs::shm
