#pragma once

#include <array>

#include "util/bytes.hpp"
#include "verbs/queue_pair.hpp"

namespace lazyverbs {

// Work requests for one QP that wait to be posted in one call, and so with one doorbell.
class Batch : Immovable {
 public:
  struct Entry {
    ibv_send_wr request;
    std::array<ibv_sge, 2> parts;
    alignas(8) std::array<std::byte, QueuePair::kMaxInline> bytes;
  };

  // `has_dropped` is set if requests ever get no completion.
  explicit Batch(bool& has_dropped) : has_dropped_(has_dropped) {}

  // The next entry, for the caller to fill in all but its request's link.
  Entry& add(ibv_qp* qp) {
    if (qp != qp_ || count_ == entries_.size()) [[unlikely]] {
      post();
      qp_ = qp;
    }
    Entry& entry = entries_[count_++];
    entry.request.next = &entries_[count_ % entries_.size()].request;
    return entry;
  }
  // The request has at most two parts, or if it is inline, one.
  ibv_send_wr& add_copy(ibv_qp* qp, const ibv_send_wr& request, bool is_inline);

  // Each request gets its completion, if need be a failed one.
  void post() noexcept;

 private:
  bool& has_dropped_;
  ibv_qp* qp_ = nullptr;
  size_t count_ = 0;
  std::array<Entry, 32> entries_{};
};

}  // namespace lazyverbs
