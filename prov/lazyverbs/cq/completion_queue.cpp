#include "cq/completion_queue.hpp"

#include "util/log.hpp"

#include <cstring>

namespace lazyverbs {

void CompletionQueue::note_arrival() {
  // Later completions must not overtake this one through the reader's array.
  quiet_ = false;
  direct_end_ = nullptr;
  waiter().notify();
}

void CompletionQueue::stage(void* context, uint64_t flags, size_t size, void* buffer, uint64_t data,
                            uint64_t tag, fi_addr_t source) noexcept {
  if (!ring_.has_room()) [[unlikely]]
    return grow_and_stage(context, flags, size, buffer, data, tag, source);
  ring_.push_back() = {{context, flags, size, buffer, data, tag}, source, 0};
  note_arrival();
}

// Apart, so that stage() need save no registers.
[[gnu::noinline]] void CompletionQueue::grow_and_stage(void* context, uint64_t flags, size_t size,
                                                       void* buffer, uint64_t data, uint64_t tag,
                                                       fi_addr_t source) noexcept {
  if (ring_.make_room()) return stage(context, flags, size, buffer, data, tag, source);
  overrun_ = true;
  note_arrival();
}

void CompletionQueue::push_error(const CqError& failure) noexcept {
  if (errors_.make_room()) {
    errors_.push_back() = {failure, ring_.tail()};
  } else {
    overrun_ = true;
  }
  note_arrival();
}

ssize_t CompletionQueue::fill_array(int found) noexcept {
  if (found == 0) return read_staged(array_, array_entries_, nullptr);
  direct_ = array_;
  direct_end_ = array_ + array_entries_ * entry_size_;
  driven().dispatch(found);
  direct_end_ = nullptr;
  const auto filled = static_cast<size_t>(direct_ - array_);
  if (filled == 0) return take_staged(array_, array_entries_, nullptr);
  // A division takes about as long as the rest of the read.
  return filled == entry_size_ ? 1 : static_cast<ssize_t>(filled / entry_size_);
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
  if (entry_size_ == sizeof(CqEntry) && sources == nullptr) [[likely]] {
    ring_.pop_front(taken, [out = static_cast<CqEntry*>(entries)](const Staged& staged) mutable {
      *out++ = staged.entry;
    });
  } else {
    ring_.pop_front(taken, [&](const Staged& staged) {
      std::memcpy(cursor, &staged.entry, entry_size_);
      cursor += entry_size_;
      if (sources != nullptr) *sources++ = staged.source;
    });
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
