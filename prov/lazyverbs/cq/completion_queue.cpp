#include "cq/completion_queue.hpp"

#include "util/log.hpp"

#include <cstring>

namespace lazyverbs {

void CompletionQueue::note_arrival() {
  // Later completions must not overtake this one through the reader's array.
  if (std::exchange(quiet_, false)) array_end_ = std::exchange(direct_end_, nullptr);
  waiter().notify();
}

void CompletionQueue::stage(void* context, uint64_t flags, size_t size, void* buffer, uint64_t data,
                            uint64_t tag, fi_addr_t source) noexcept {
  if (ring_.make_room()) {
    ring_.push_back({{context, flags, size, buffer, data, tag}, source});
  } else {
    overrun_ = true;
  }
  note_arrival();
}

void CompletionQueue::push_error(const CqError& failure) noexcept {
  if (errors_.make_room()) {
    errors_.push_back({failure, ring_.tail()});
  } else {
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
  if (ring_.size() <= count || count == 0) progress();
  return take_staged(entries, count, sources);
}

ssize_t CompletionQueue::take_staged(void* entries, size_t count, fi_addr_t* sources) {
  const uint64_t end = errors_.empty() ? ring_.tail() : errors_.front().position;
  if (ring_.head() == end) return quiet_ ? -FI_EAGAIN : -FI_EAVAIL;
  const size_t taken = std::min<size_t>(count, end - ring_.head());
  auto* cursor = static_cast<std::byte*>(entries);
  for (size_t i = 0; i < taken; ++i) {
    const Staged& staged = ring_.pop_front();
    // The usual size is spelt out, which saves a call.
    entry_size_ == sizeof(CqEntry) ? std::memcpy(cursor, &staged.entry, sizeof(CqEntry))
                                   : std::memcpy(cursor, &staged.entry, entry_size_);
    cursor += entry_size_;
    if (sources != nullptr) sources[i] = staged.source;
  }
  note_departure();
  return static_cast<ssize_t>(taken);
}

std::optional<CqError> CompletionQueue::take_error() {
  std::optional<CqError> failure;
  if (!errors_.empty() && errors_.front().position == ring_.head()) {
    failure = errors_.pop_front().failure;
  } else if (overrun_ && ring_.empty()) {
    LV_WARN(CQ,
            "memory ran out and completions were dropped; read the queue more often, or open it "
            "with a larger size");
    failure = CqError{.error = -FI_EOVERRUN};
    overrun_ = false;
  }
  note_departure();
  return failure;
}

}  // namespace lazyverbs
