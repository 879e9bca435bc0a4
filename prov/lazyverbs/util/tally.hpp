#pragma once

#include <atomic>
#include <memory>

#include "util/immovable.hpp"

namespace lazyverbs {

// Counts the shares that are held. It is safe from any thread.
class Tally : Immovable {
  struct GiveBack {
    void operator()(Tally* tally) const { --tally->count_; }
  };

 public:
  using Share = std::unique_ptr<Tally, GiveBack>;

  Share take() {
    ++count_;
    return Share(this);
  }
  size_t count() const { return count_; }

 private:
  std::atomic<size_t> count_ = 0;
};

}  // namespace lazyverbs
