#include "completion/completion_queue.hpp"

#include <algorithm>
#include <new>

#include "base/log.hpp"

namespace lazyverbs {

void CompletionQueue::note_arrival() {
  // Later completions must not overtake this one through the reader's array.
  if (std::exchange(quiet_, false)) array_end_ = std::exchange(direct_end_, nullptr);
  waiter().notify();
}

void CompletionQueue::stage(void* context, uint64_t flags, size_t size, void* buffer, uint64_t data,
                            uint64_t tag, fi_addr_t source) noexcept {
  if (tail_ - head_ < capacity_ || grow()) {
    ring_[tail_++ & (capacity_ - 1)] = {{context, flags, size, buffer, data, tag}, source};
  } else {
    overrun_ = true;
  }
  note_arrival();
}

bool CompletionQueue::grow() noexcept {
  const size_t capacity = std::max<size_t>(2 * capacity_, 64);
  std::unique_ptr<Staged[]> ring(new (std::nothrow) Staged[capacity]);
  if (!ring) return false;
  for (uint64_t i = head_; i != tail_; ++i) ring[i & (capacity - 1)] = ring_[i & (capacity_ - 1)];
  ring_ = std::move(ring);
  capacity_ = capacity;
  return true;
}

void CompletionQueue::push_error(const FailedCompletion& failure) noexcept {
  try {
    errors_.push_back({failure, tail_});
  } catch (const std::bad_alloc&) {
    overrun_ = true;
  }
  note_arrival();
}

ssize_t CompletionQueue::finish_read() noexcept {
  const auto entries_in = [this](const std::byte* end) {
    return static_cast<size_t>(end - array_) / entry_size_;
  };
  return direct_ != array_ ? static_cast<ssize_t>(entries_in(direct_))
                           : take_staged(array_, entries_in(array_end_), nullptr);
}

ssize_t CompletionQueue::read_staged(void* entries, size_t count, fi_addr_t* sources) noexcept {
  if (tail_ - head_ <= count || count == 0) progress();
  return take_staged(entries, count, sources);
}

ssize_t CompletionQueue::take_staged(void* entries, size_t count, fi_addr_t* sources) {
  const uint64_t end = errors_.empty() ? tail_ : errors_.front().position;
  if (head_ == end) return quiet_ ? -FI_EAGAIN : -FI_EAVAIL;
  const size_t taken = std::min<size_t>(count, end - head_);
  auto* cursor = static_cast<std::byte*>(entries);
  for (size_t i = 0; i < taken; ++i) {
    const Staged& staged = ring_[head_++ & (capacity_ - 1)];
    std::memcpy(cursor + i * entry_size_, &staged.entry, entry_size_);
    if (sources != nullptr) sources[i] = staged.source;
  }
  note_departure();
  return static_cast<ssize_t>(taken);
}

std::optional<FailedCompletion> CompletionQueue::take_error() {
  std::optional<FailedCompletion> failure;
  if (!errors_.empty() && errors_.front().position == head_) {
    failure = errors_.front().failure;
    errors_.pop_front();
  } else if (overrun_ && head_ == tail_) {
    LV_WARN(CQ, "memory ran out and completions were dropped; read the queue more often");
    failure = FailedCompletion{.error = -FI_EOVERRUN};
    overrun_ = false;
  }
  note_departure();
  return failure;
}

}  // namespace lazyverbs
