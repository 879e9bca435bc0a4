#pragma once

#include <rdma/fi_eq.h>

#include <optional>

#include "cq/growing_ring.hpp"
#include "cq/sink.hpp"
#include "util/address.hpp"

namespace lazyverbs {

// Every other CQ format is a prefix of this one.
using CqEntry = fi_cq_tagged_entry;

struct CqError {
  CqEntry entry{};
  // Negative, as everywhere in the provider.
  int error = 0;
  // The device's ibv_wc_status, if it reported the failure.
  int device_status = 0;
  size_t overflow = 0;
  fi_addr_t source = FI_ADDR_NOTAVAIL;
  // For FI_SOURCE_ERR.
  Address unknown_source{};
};

// Completions in order, with errors among them. While the application reads, new ones go straight
// into its array; the others wait in a ring that grows, so no size is too small.
class CompletionQueue : public Sink {
 public:
  explicit CompletionQueue(size_t entry_size) : entry_size_(entry_size) {}

  // So many unread entries, of either kind, then need no further memory.
  [[nodiscard]] bool reserve(size_t count) {
    return ring_.reserve(count) && errors_.reserve(count);
  }

  [[gnu::always_inline]] void push(const CqEntry& entry, fi_addr_t source = kNoSource) {
    push_from(entry, [source] { return source; });
  }
  // `source` gives the sender's address, which an entry that goes straight to the reader lacks.
  template <class Source>
  [[gnu::always_inline]] void push_from(const CqEntry& entry, Source source) {
    std::byte* const cursor = direct_;
    if (cursor < direct_end_) [[likely]] {
      const size_t size = entry_size_;
      direct_ = cursor + size;
      auto* out = reinterpret_cast<CqEntry*>(cursor);
      if (size == sizeof(CqEntry)) [[likely]] {
        *out = entry;
        return;
      }
      out->op_context = entry.op_context;
      if (size < sizeof(fi_cq_msg_entry)) return;
      out->flags = entry.flags;
      out->len = entry.len;
      if (size == sizeof(fi_cq_msg_entry)) return;
      out->buf = entry.buf;
      out->data = entry.data;
    } else {
      stage(entry.op_context, entry.flags, entry.len, entry.buf, entry.data, entry.tag, source());
    }
  }
  // The same for a send that is complete within its own call, when no read is under way.
  [[gnu::always_inline]] void push_sent(void* context, uint64_t flags) {
    if (!ring_.has_room()) [[unlikely]]
      return stage(context, flags, 0, nullptr, 0, 0, kNoSource);
    Staged& staged = ring_.push_back();
    staged.entry = {context, flags, 0, nullptr, 0, 0};
    staged.source = kNoSource;
    quiet_ = false;
    waiter().notify();
  }
  void push_error(const CqError& failure) noexcept;

  // As fi_cq_read.
  [[gnu::always_inline]] ssize_t read(void* entries, size_t count) noexcept {
    // Kept in the object, since registers would have to be saved around the call.
    array_ = static_cast<std::byte*>(entries);
    array_entries_ = count;
    int found = 0;
    if (quiet_) [[likely]] {
      found = driven().poll();
      if (found == 0) [[likely]]
        return -FI_EAGAIN;
    }
    return fill_array(found);
  }
  // As fi_cq_readfrom.
  ssize_t read_staged(void* entries, size_t count, fi_addr_t* sources) noexcept;
  // The next entry, if it is an error.
  std::optional<CqError> take_error();

  bool empty() const { return quiet_; }

 private:
  static constexpr fi_addr_t kNoSource = FI_ADDR_NOTAVAIL;

  struct Staged {
    CqEntry entry;
    fi_addr_t source;
    // A size of 64 makes its index a shift.
    uint64_t unused;
  };
  struct StagedError {
    CqError failure;
    // The number of successes that come before it.
    uint64_t position;
  };

  // Takes the fields apart so that push() need not build the entry in memory.
  void stage(void* context, uint64_t flags, size_t size, void* buffer, uint64_t data, uint64_t tag,
             fi_addr_t source) noexcept;
  [[gnu::cold]] void grow_and_stage(void* context, uint64_t flags, size_t size, void* buffer,
                                    uint64_t data, uint64_t tag, fi_addr_t source) noexcept;
  void note_arrival();
  // `found` is what the poll gave, or zero if there was none since entries are staged.
  ssize_t fill_array(int found) noexcept;
  ssize_t take_staged(void* entries, size_t count, fi_addr_t* sources);
  void note_departure() { quiet_ = ring_.empty() && errors_.empty() && !overrun_; }

  std::byte* direct_ = nullptr;
  // Null unless a read is under way, and nothing is staged.
  std::byte* direct_end_ = nullptr;
  std::byte* array_ = nullptr;
  size_t array_entries_ = 0;
  const size_t entry_size_;
  // Nothing is staged.
  bool quiet_ = true;
  // Memory ran out, and a completion was dropped.
  bool overrun_ = false;

  GrowingRing<Staged> ring_;
  GrowingRing<StagedError> errors_;
};

}  // namespace lazyverbs
