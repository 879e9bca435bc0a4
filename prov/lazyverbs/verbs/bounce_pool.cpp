#include "verbs/bounce_pool.hpp"

#include <algorithm>

namespace lazyverbs {
namespace {

constexpr size_t kGrowth = 32;
constexpr size_t kMaxBuffers = 2048;
constexpr size_t kPerLoan = BufferPool::kBuffersPerLoan;
constexpr auto kTimeKept = std::chrono::seconds(1);

}  // namespace

// Under a low `ulimit -l`, most of it is left to the application.
BouncePool::BouncePool(PdRef pd, BufferPool& lender, Timer* on_grown)
    : pd_(std::move(pd)),
      lender_(lender),
      on_grown_(on_grown),
      most_(std::clamp(lockable_memory() / 8 / kBufferPayload, kGrowth, kMaxBuffers)) {}

int BouncePool::open(bool with_fewest) {
  return grow(BufferBudget::kLeastBounces,
              !with_fewest && lender_.budget().workers() == 1 ? kGrowth : 0);
}

int BouncePool::grow(size_t least, size_t most) {
  const int error = lender_.borrow(pd_, least, most, loans_);
  while (buffers_.size() < loans_.size() * kPerLoan) {
    const BufferPool::Loan& loan = loans_[buffers_.size() / kPerLoan];
    buffers_.push_back({this, loan.buffer(buffers_.size() % kPerLoan), loan.local_key(), spare_});
    spare_ = &buffers_.back();
  }
  if (on_grown_ != nullptr && buffers_.size() > BufferBudget::kLeastBounces &&
      lender_.budget().workers() > 1) {
    on_grown_->arm(kTimeKept);
  }
  return error;
}

int BouncePool::replenish(bool is_urgent) {
  constexpr unsigned kShortagesBetweenTries = 1U << 20;
  if (buffers_.empty()) return grow(kPerLoan, kGrowth);
  // With some, a refusal only slows senders down, and asking each time would slow them more.
  if (shortages_to_ignore_ != 0 && (was_refused_ || !is_urgent)) {
    --shortages_to_ignore_;
  } else if (const size_t before = buffers_.size(); before < most_) {
    was_refused_ = grow(is_urgent ? kPerLoan : 0, kGrowth) != 0;
    if (buffers_.size() == before) shortages_to_ignore_ = kShortagesBetweenTries;
  }
  return 0;
}

void BouncePool::pass_on_spare() noexcept {
  if (in_use_ != 0) return on_grown_->arm(kTimeKept);
  for (; loans_.size() * kPerLoan > BufferBudget::kLeastBounces; loans_.pop_back())
    loans_.back().pass_on();
  while (buffers_.size() > loans_.size() * kPerLoan) buffers_.pop_back();
  spare_ = nullptr;
  for (BounceBuffer& buffer : buffers_) buffer.next_spare = std::exchange(spare_, &buffer);
  shortages_to_ignore_ = 0;
}

}  // namespace lazyverbs
