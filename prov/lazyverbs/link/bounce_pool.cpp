#include "link/bounce_pool.hpp"

namespace lazyverbs {

int BouncePool::grow() {
  constexpr size_t kBuffersPerSlab = 32;
  auto created = Slab::create(pd_, kBuffersPerSlab * kMaxPacket);
  if (!created) return created.error();
  const Slab& slab = slabs_.emplace_back(created.take());
  for (size_t i = 0; i < kBuffersPerSlab; ++i) {
    buffers_.push_back({slab.data() + i * kMaxPacket, slab.local_key()});
    give_back(buffers_.back());
  }
  return 0;
}

int BouncePool::replenish() {
  constexpr size_t kMaxBuffers = 2048;
  constexpr unsigned kShortagesBetweenTries = 1U << 20;
  if (buffers_.empty()) return grow();
  // With some, a refusal only slows senders down, and asking each time would slow them more.
  if (shortages_to_ignore_ != 0) {
    --shortages_to_ignore_;
  } else if (buffers_.size() < kMaxBuffers && grow() != 0) {
    shortages_to_ignore_ = kShortagesBetweenTries;
  }
  return spare_ != nullptr ? 0 : -FI_EAGAIN;
}

}  // namespace lazyverbs
