// Slot accounting and selective signalling for a QP's send queue.
//
// Real adapters free a slot only when a later completion is polled, and flush unsignalled requests
// into the CQ too. So every request needs a slot in both its send queue and the CQ. A queue takes
// them in batches, which leaves one comparison on the fast path, and signals once per batch.
#pragma once

#include "base/list.hpp"
#include "base/pool.hpp"
#include "device/queue_pair.hpp"
#include "link/bounce_pool.hpp"
#include "link/receipt.hpp"

namespace lazyverbs {

// What must be remembered about a signalled request.
struct Slip {
  Slip* next;
  Receipt receipt;
  uint32_t sequence;
  uint32_t copy_size;
  BounceBuffer* bounce;
  // Where a read's bytes go from the bounce buffer.
  std::byte* copy_to;
};

// What the send queues on one CQ share.
struct SendCommons : Immovable {
  SendCommons(const PdRef& pd, uint32_t cq_entries)
      : free_entries(cq_entries), reserve(cq_entries / 2), bounce(pd) {}

  uint32_t free_entries;
  // Idle queues sit on their batches. Below this, none is given out and all is signalled.
  const uint32_t reserve;
  Pool<Slip> slips;
  BouncePool bounce;
};

class SendQueue : Immovable {
 public:
  struct Outcome {
    Receipt receipt;
    // False if nobody is to be told.
    bool reported;
  };

  SendQueue(ibv_qp* qp, uint32_t depth, SendCommons& commons)
      : qp_(qp), commons_(commons), depth_(depth) {}
  ~SendQueue();

  // The low bit of a work request's id tells it from a receive, even in a failed completion.
  static bool is_send(const ibv_wc& completion) { return (completion.wr_id & 1) != 0; }

  bool has_slot() const { return posted_ != limit_; }
  bool has_slip() const { return commons_.slips.has_spare(); }
  bool has_room() const {
    return has_slot() || (limit_ - retired_ < depth_ && commons_.free_entries != 0);
  }
  // Whether the newest request will bring a completion.
  bool awaits_last() const { return !slips_.empty() && slips_.back().sequence + 1 == posted_; }
  bool idle() const { return posted_ == retired_; }
  uint32_t posted() const { return posted_; }

  // The fast path: after has_slot(), and for a tracked receipt has_slip(). The result is an errno.
  [[nodiscard]] int post_in_slot(ibv_send_wr& request, unsigned flags, Receipt receipt) {
    const uint32_t sequence = posted_;
    request.wr_id = uint64_t{sequence} << 32 | (receipt.flags & Receipt::kUntrackedFlags) | 1;
    request.send_flags = receipt.tracked() ? flags | IBV_SEND_SIGNALED : flags;
    ibv_send_wr* refused;
    if (const int error = ibv_post_send(qp_, &request, &refused)) [[unlikely]] {
      return error;
    }
    posted_ = sequence + 1;
    if (receipt.tracked()) {
      Slip& slip = commons_.slips.take();
      slip.receipt = receipt;
      slip.sequence = sequence;
      slip.bounce = nullptr;
      slips_.push_back(slip);
    }
    return 0;
  }

  // These give 0, -FI_EAGAIN if there is no room, or the device's refusal.
  [[nodiscard]] int post(ibv_send_wr& request, unsigned flags, Receipt receipt);
  // Through a bounce buffer, which holds `header` and `payload`.
  [[nodiscard]] int post_copy(ibv_send_wr& request, Bytes header, IoSlice payload, Receipt receipt);
  // Through a bounce buffer, from which the result goes to `into` on success.
  [[nodiscard]] int post_fetch(ibv_send_wr& request, MutableBytes into, Receipt receipt);

  // Gives back the rest of the batch, so that has_slot() is false.
  void close_fast_path();

  Outcome retire(const ibv_wc& completion) {
    const auto sequence = static_cast<uint32_t>(completion.wr_id >> 32);
    commons_.free_entries += sequence + 1 - std::exchange(retired_, sequence + 1);
    const bool succeeded = completion.status == IBV_WC_SUCCESS;
    if (slips_.empty() || slips_.front().sequence != sequence) {
      const uint64_t flags = completion.wr_id & Receipt::kUntrackedFlags;
      return {{nullptr, flags}, !succeeded && flags != 0};
    }
    return take_slip(succeeded);
  }

  // For a device that stopped answering: gives up on the oldest request that has a slip.
  bool has_unanswered() const { return !slips_.empty(); }
  Outcome abandon_oldest() { return take_slip(false); }

 private:
  Outcome take_slip(bool succeeded) {
    Slip& slip = slips_.pop_front();
    if (slip.bounce != nullptr) [[unlikely]] {
      return take_bounced(slip, succeeded);
    }
    const Receipt receipt = slip.receipt;
    commons_.slips.give_back(slip);
    return {receipt, true};
  }
  Outcome take_bounced(Slip& slip, bool succeeded);
  int post_bounced(ibv_send_wr& request, BounceBuffer& buffer, size_t size, std::byte* copy_to,
                   Receipt receipt);

  ibv_qp* qp_;
  SendCommons& commons_;
  uint32_t posted_ = 0;
  uint32_t limit_ = 0;
  uint32_t retired_ = 0;
  const uint32_t depth_;
  Fifo<Slip> slips_;
};

}  // namespace lazyverbs
