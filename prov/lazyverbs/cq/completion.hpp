#pragma once

#include <rdma/fabric.h>
#include <cstdint>
#include <optional>

namespace lazyverbs {

// Two words that come back to the caller when the peer's side has what was posted.
struct Completion {
  static constexpr uint64_t kTracked = 1U << 30;
  // Its success needs nothing but an entry in the transmit queue.
  static constexpr uint64_t kPlain = 1U << 29;
  // The poster's own business, which it must see again before anyone reports it.
  static constexpr uint64_t kPrivate = 1U << 28;
  // The flags of its entry. Without kTracked only these are kept, and only failure is reported.
  static constexpr uint64_t kEntryFlags = 0xfffe;
  static constexpr uint64_t kMarks = kTracked | kPlain | kPrivate;

  void* context = nullptr;
  uint64_t flags = 0;

  // For an operation that no counter counts. `flags` are the entry's, and FI_COMPLETION.
  static constexpr Completion uncounted(void* context, uint64_t flags) {
    if ((flags & FI_COMPLETION) != 0) return {context, flags | kTracked | kPlain};
    return {context, context != nullptr ? flags | kTracked : flags};
  }
  bool tracked() const { return (flags & kTracked) != 0; }
  bool is_private() const { return (flags & kPrivate) != 0; }
  uint64_t unmarked_flags() const { return flags & ~kMarks; }
};

// Where a flush began. The caller starts with an empty one, and keeps it between its calls.
using FlushMark = std::optional<uint32_t>;

}  // namespace lazyverbs
