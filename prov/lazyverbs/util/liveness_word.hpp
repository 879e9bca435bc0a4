// A word in shared memory that the kernel changes when its process dies. A peer sees that at once
// and without a system call, so it never takes a message for delivered to a dead process.
//
// The word is that of a robust mutex, which the async thread locks and never unlocks.
#pragma once

#include <linux/futex.h>

#include <atomic>
#include <mutex>

#include "util/immovable.hpp"
#include "util/shared_file.hpp"

namespace lazyverbs {

// One for the process. It must outlive the async thread.
class LivenessWord : Immovable {
 public:
  // The file to hand to peers. Safe from any thread.
  Result<const Fd*> file();
  // Call it on the async thread, after file() has succeeded. Further calls do nothing.
  void start();

 private:
  std::mutex mutex_;
  Fd file_;
  Mapping memory_;
  bool started_ = false;
};

class PeerLiveness {
 public:
  static Result<PeerLiveness> map(const Fd& file);

  bool has_stopped() const {
    const auto& word = *reinterpret_cast<const std::atomic<uint32_t>*>(memory_.data());
    return (word.load(std::memory_order_relaxed) & FUTEX_OWNER_DIED) != 0;
  }

 private:
  Mapping memory_;
};

}  // namespace lazyverbs
