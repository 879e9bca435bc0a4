#pragma once

#include <algorithm>
#include <atomic>

#include "verbs/registration.hpp"

namespace lazyverbs {

// A buffer holds this much payload, and a header. It fills whole cache lines.
inline constexpr size_t kBufferPayload = 8192;
inline constexpr size_t kBufferSize = kBufferPayload + 128;

// Divides `ulimit -l` among the buffers of a process's workers. It is safe from any thread, and
// workers that ask at the same moment may together get a little too much.
class BufferBudget : Immovable {
 public:
  // What each worker gets in any case.
  static constexpr size_t kLeastReceives = 8;
  static constexpr size_t kLeastBounces = 4;

  // A worker that may come to use a device.
  class Claim : Immovable {
   public:
    explicit Claim(BufferBudget& budget) : budget_(budget) {
      ++budget.workers_;
      ++budget.unredeemed_;
    }
    ~Claim() {
      redeem();
      --budget_.workers_;
    }

    // It has its buffers, so none need to be kept for it.
    void redeem() {
      if (!std::exchange(is_redeemed_, true)) --budget_.unredeemed_;
    }

   private:
    BufferBudget& budget_;
    bool is_redeemed_ = false;
  };

  size_t workers() const { return std::max<size_t>(workers_, 1); }
  // An equal share of the process's buffers, or of `most`.
  size_t share_of(size_t most) const { return std::min(most, total()) / workers(); }
  // How many more may be pinned for one worker. It is half of what is left, so others get some too.
  size_t room() const {
    if (workers() == 1) return SIZE_MAX;
    const size_t taken = pinned_ + unredeemed_ * (kLeastReceives + kLeastBounces);
    return (std::max(total(), taken) - taken) / 2;
  }
  void note_pinned(ssize_t buffers) { pinned_ += static_cast<size_t>(buffers); }

 private:
  // The rest is left to the application's own memory.
  static size_t total() { return lockable_memory() / 8 * 5 / kBufferSize; }

  std::atomic<size_t> workers_ = 0;
  std::atomic<size_t> unredeemed_ = 0;
  std::atomic<size_t> pinned_ = 0;
};

}  // namespace lazyverbs
