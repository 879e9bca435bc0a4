// A copy across processes that both sides work on: the receiver reads the first part of the bytes,
// while a sender that polls writes the rest. docs/shared-memory.md shows why no such write can land
// after the receiver has gone on.
#pragma once

#include <sys/types.h>

#include <atomic>
#include <optional>

#include "mr/address_range.hpp"
#include "util/bytes.hpp"

namespace lazyverbs::shm {

// The part that the receiver offers to the sender. It lies in their shared memory.
struct CopyOffer {
  static constexpr pid_t kNone = 0;
  static constexpr pid_t kOpen = -1;
  // Laid out as an iovec.
  struct Target {
    std::atomic<uintptr_t> base;
    std::atomic<size_t> size;
  };

  // One of those two, or the id of the sender's thread that has claimed it.
  std::atomic<pid_t> state;
  std::atomic<uintptr_t> source;
  // The bytes, and then `is_written`. The kernel reads them from here as the sender's call begins.
  std::array<Target, 2> targets;
  std::atomic<uint8_t> is_written;

  // The sender's side. If it may give the bytes that are wanted, it claims them and then writes.
  std::optional<AddressRange> wanted() const;
  [[nodiscard]] bool claim(AddressRange bytes, pid_t thread);
  [[nodiscard]] int write(pid_t receiver, AddressRange bytes);
};

// The receiver's side. It learns how large a part the sender should get, and whether to ask at all.
class SharedCopy {
 public:
  // Below the first, asking costs more than it saves. The second bounds how long a poll takes.
  static constexpr size_t kSmallest = size_t{32} << 10;
  static constexpr size_t kLargest = size_t{1} << 20;

  SharedCopy(CopyOffer& offer, pid_t sender) : offer_(offer), sender_(sender) {}

  // Whether /proc shows this process's peers under the numbers that it knows them by.
  static bool can_watch_senders();

  // Offers the end of these bytes, and gives it. Empty if asking is not worth while now.
  MutableBytes offer(uint64_t address, MutableBytes into);
  // After an offer: true if the sender has written its part. Either way it writes no more.
  [[nodiscard]] bool finish() noexcept;

 private:
  static constexpr unsigned kShares = 64;

  void revoke(pid_t thread) noexcept;

  CopyOffer& offer_;
  const pid_t sender_;
  // The sender's, of kShares.
  unsigned share_ = kShares / 2;
  // Of the latest offer's whole copy.
  size_t size_ = 0;
  // The bytes to copy alone before asking again, and how many copies' worth after the next failure.
  size_t pause_ = 0;
  unsigned next_pause_ = 0;
  // A sender that goes on with its revoked claim must find no new target there.
  bool is_revoked_ = false;
};

}  // namespace lazyverbs::shm
