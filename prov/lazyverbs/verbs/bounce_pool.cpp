#include "verbs/bounce_pool.hpp"

namespace lazyverbs {

namespace {

constexpr size_t kBuffersPerSlab = 32;
constexpr size_t kMaxBuffers = 2048;

}  // namespace

// Under a low `ulimit -l`, most of it is left to the application.
BouncePool::BouncePool(PdRef pd, RegisteredBuffer::Use use)
    : pd_(std::move(pd)),
      use_(use),
      most_(std::clamp(lockable_memory() / 8 / kBouncePayload, kBuffersPerSlab, kMaxBuffers)) {}

int BouncePool::grow() {
  auto created = RegisteredBuffer::create(pd_, kBuffersPerSlab * kBounceSize, use_);
  if (!created) return created.error();
  const RegisteredBuffer& slab = slabs_.emplace_back(created.take());
  for (size_t i = 0; i < kBuffersPerSlab; ++i) {
    buffers_.push_back({this, slab.data() + i * kBounceSize, slab.local_key(), spare_});
    spare_ = &buffers_.back();
  }
  return 0;
}

int BouncePool::replenish() {
  constexpr unsigned kShortagesBetweenTries = 1U << 20;
  if (buffers_.empty()) return grow();
  // With some, a refusal only slows senders down, and asking each time would slow them more.
  if (shortages_to_ignore_ != 0) {
    --shortages_to_ignore_;
  } else if (buffers_.size() < most_ && grow() != 0) {
    shortages_to_ignore_ = kShortagesBetweenTries;
  }
  return spare_ != nullptr ? 0 : -FI_EAGAIN;
}

}  // namespace lazyverbs
