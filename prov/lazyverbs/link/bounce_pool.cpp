#include "link/bounce_pool.hpp"

namespace lazyverbs {

int BouncePool::grow() {
  constexpr size_t kBuffersPerSlab = 32;
  constexpr size_t kMaxBuffers = 2048;
  // Once there are some, a refusal only slows senders down, and asking again would slow them more.
  may_grow_ = buffers_.empty();
  auto created = Slab::create(pd_, kBuffersPerSlab * kMaxPacket);
  if (!created) return created.error();
  const Slab& slab = slabs_.emplace_back(created.take());
  for (size_t i = 0; i < kBuffersPerSlab; ++i) {
    buffers_.push_back({slab.data() + i * kMaxPacket, slab.local_key(), nullptr});
    give_back(buffers_.back());
  }
  may_grow_ = buffers_.size() < kMaxBuffers;
  return 0;
}

}  // namespace lazyverbs
