// Slot accounting and selective signalling for a QP's send queue.
//
// Real adapters free a slot only when a later completion is polled, and flush unsignalled requests
// into the CQ too. So every request needs a slot in both its send queue and the CQ. A queue takes
// them in batches, which leaves one comparison on the fast path, and signals once per batch.
//
// The CQ's entries are shared. Batches shrink as more queues are active, those that have gone quiet
// give theirs back, and the last quarter is for queues that wait for no completion of their own.
#pragma once

#include <algorithm>
#include <optional>

#include "cq/completion.hpp"
#include "cq/completion_queue.hpp"
#include "util/list.hpp"
#include "util/pool.hpp"
#include "verbs/batch.hpp"
#include "verbs/bounce_pool.hpp"
#include "verbs/queue_pair.hpp"

namespace lazyverbs {

class SendQueue;

// What must be remembered about a tracked request. Its address is in the request's id.
struct SendOp {
  Completion comp;
  // Null while it is spare.
  SendQueue* queue;
  // The queue's count of requests, with this one.
  uint32_t sequence;
};

// What the send queues on one CQ share.
struct TxResources : Immovable {
  // The last two are for `bounce`.
  TxResources(const PdRef& pd, uint32_t cq_entries, BufferPool& buffers, Timer* on_grown = nullptr)
      : free_entries(cq_entries),
        entries(cq_entries),
        is_iwarp(pd.port().iwarp),
        bounce(pd, buffers, on_grown) {
    if (!is_iwarp) return;
    read_targets.emplace(
        pd, read_target_buffers.emplace(buffers.budget(), RegisteredBuffer::Use::ReadTarget));
  }

  uint32_t free_entries;
  const uint32_t entries;
  // How many batches have been given out.
  uint16_t batches = 0;
  const bool is_iwarp;
  // Those that may hold entries, by the time of their last batch.
  List<SendQueue> holders;
  Pool<SendOp> ops;
  BouncePool bounce;
  // Where those cannot be the same buffers.
  std::optional<BufferPool> read_target_buffers;
  std::optional<BouncePool> read_targets;
  // While it is set, post() adds to it instead of calling the device.
  Batch* batch = nullptr;
  // If so, even an idle queue may have SendOps.
  bool has_dropped_requests = false;
  // Written by the device, and never read.
  ibv_send_wr* refused = nullptr;
};

class SendQueue : public ListNode<> {
 public:
  struct Outcome {
    Completion comp;
    // False if nobody is to be told.
    bool reported;
  };

  // On iWARP.
  static constexpr uint32_t kKeyOfEmptyAccess = 2;

  // Counting on from an earlier queue's posted() keeps that one's flush marks valid.
  SendQueue(ibv_qp* qp, uint32_t depth, TxResources& resources, uint32_t posted = 0)
      : qp_(qp),
        resources_(resources),
        posted_(posted),
        limit_(posted),
        retired_(posted),
        last_signalled_(posted),
        last_read_(posted),
        depth_(static_cast<uint16_t>(std::min<uint32_t>(depth, UINT16_MAX))) {}
  ~SendQueue();

  // The low bit of a work request's id tells it from a receive, even in a failed completion.
  static bool is_send(const ibv_wc& wc) { return (wc.wr_id & kSend) != 0; }

  // For requests that are posted past this class. Their completions must not come to it.
  static constexpr uint64_t foreign_id(uint8_t number) { return number * 4U + (kSend | kHasOp); }
  // What posted() gave after that request.
  static uint32_t sequence_of(const ibv_wc& wc) {
    return (wc.wr_id & kHasOp) != 0 ? op_of(wc.wr_id).sequence
                                    : static_cast<uint32_t>(wc.wr_id >> 32);
  }

  bool has_slot() const { return posted_ != limit_; }
  bool has_spare_op() const { return resources_.ops.has_spare(); }
  bool has_room() const {
    return has_slot() ||
           (limit_ - retired_ < depth_ && resources_.free_entries > kept_for_others());
  }
  // False if a post may fail until another queue's completion comes.
  bool depends_only_on_own_completions() const {
    return awaits_completion() || (has_room() && resources_.bounce.has_spare());
  }
  bool awaits_completion() const { return is_outstanding(last_signalled_); }
  bool is_reading() const { return is_outstanding(last_read_); }
  uint32_t posted() const { return posted_; }
  uint32_t retired() const { return retired_; }
  bool idle() const { return posted_ == retired_; }

  // The fast path, after has_slot() and, if it is tracked, has_spare_op(): take a slot, post, and
  // pass the device's answer to posted_as(). All is noted before the device is called, so that next
  // to nothing has to be kept in registers across that call.
  [[gnu::always_inline]] void take_slot(ibv_send_wr& request, unsigned flags, Completion comp) {
    comp.tracked() ? take_slot<true>(request, flags, comp) : take_slot<false>(request, flags, comp);
  }
  template <bool Tracked>
  [[gnu::always_inline]] void take_slot(ibv_send_wr& request, unsigned flags, Completion comp) {
    const uint32_t sequence = ++posted_;
    if constexpr (Tracked) {
      SendOp& op = resources_.ops.take();
      op = {comp, this, sequence};
      request.wr_id = reinterpret_cast<uintptr_t>(&op) + (kSend | kHasOp);
      request.send_flags = flags | IBV_SEND_SIGNALED;
    } else {
      request.wr_id =
          uint64_t{sequence} << 32 | (comp.flags & Completion::kEntryFlags) << 1 | kSend;
      request.send_flags = flags;
    }
  }
  // Gives that errno back. After a refusal, has_slot() is false.
  [[nodiscard, gnu::always_inline]] int posted_as(const ibv_send_wr& request, int error) {
    if (error != 0) [[unlikely]]
      take_back(request.wr_id);
    return error;
  }
  // The last two steps.
  [[nodiscard, gnu::always_inline]] int post_in_slot(ibv_send_wr& request) {
    return posted_as(request, ibv_post_send(qp_, &request, &resources_.refused));
  }

  // These give 0, -FI_EAGAIN if there is no room, or the device's refusal.
  //
  // An empty read or write finds no room while a read is outstanding: Soft-RoCE would then refuse
  // to repeat that read, if its response were lost.
  [[nodiscard]] int post(ibv_send_wr& request, unsigned flags, Completion comp);
  // Through a bounce buffer, which holds `header` and `payload`.
  [[nodiscard]] int post_copy(ibv_send_wr& request, Bytes header, IoSlice payload, Completion comp);
  // Only the header is copied. The QP must take two parts.
  [[nodiscard]] int post_gather(ibv_send_wr& request, Bytes header, Bytes payload,
                                std::shared_ptr<const Registration> registration, Completion comp);
  // Through a bounce buffer, from which the result goes to `into` on success.
  [[nodiscard]] int post_fetch(ibv_send_wr& request, MutableBytes into, Completion comp);
  // An empty, signalled write. It needs nothing of the peer, and its completion covers all before.
  [[nodiscard]] int post_marker();
  // Gives 0 once the peer has all that was posted before the first call with this `mark`.
  [[nodiscard]] int flush(FlushMark& mark);

  // Gives back the rest of the batch, so that has_slot() is false.
  void close_fast_path();

  // The fast path for a success: reports it, or gives false unless its completion is plain.
  [[gnu::always_inline]] bool retire_plain(const ibv_wc& wc, CompletionQueue* queue) {
    if ((wc.wr_id & kHasOp) == 0) return false;
    SendOp& op = op_of(wc.wr_id);
    const Completion comp = op.comp;
    if ((comp.flags & Completion::kPlain) == 0) return false;
    retire_through(op.sequence);
    release(op);
    queue->push({comp.context, static_cast<uint16_t>(comp.flags), 0, nullptr, 0, 0});
    return true;
  }
  Outcome retire(const ibv_wc& wc);

  // For a device that stopped answering: gives up on every request, and passes `report` the
  // completions that someone is to hear of. No later completion may be retired.
  template <class Report>
  void abandon(Report report) {
    if (idle() && !resources_.has_dropped_requests) return;
    retire_through(posted_);
    resources_.ops.for_each([&](SendOp& op) {
      if (op.queue != this) return;
      if (const Outcome outcome = retire_op(op, false); outcome.reported) report(outcome.comp);
    });
  }

 private:
  static constexpr uint64_t kSend = 1;
  static constexpr uint64_t kHasOp = 2;
  // In a SendOp's completion: the context is a BounceBuffer, which has the real one.
  static constexpr uint64_t kBounced = 1U << 27;

  static SendOp& op_of(uint64_t id) { return *reinterpret_cast<SendOp*>(id - (kSend | kHasOp)); }
  // For the request after which posted() gave `count`.
  bool is_outstanding(uint32_t count) const { return posted_ - count < posted_ - retired_; }

  uint32_t kept_for_others() const { return awaits_completion() ? resources_.entries / 4 : 0; }
  int submit(ibv_send_wr& request, unsigned flags, Completion comp);
  bool make_room();
  void start_batch();
  void reclaim_from_others();
  void give_back_entries();
  void retire_through(uint32_t sequence) {
    resources_.free_entries += sequence - std::exchange(retired_, sequence);
  }
  void release(SendOp& op) {
    op.queue = nullptr;
    resources_.ops.give_back(op);
  }
  [[gnu::cold]] void take_back(uint64_t id) noexcept;
  Outcome retire_op(SendOp& op, bool succeeded);
  Result<BounceBuffer*> take_bounce(BouncePool& pool, Completion comp);
  int post_bounced(ibv_send_wr& request, BounceBuffer& buffer, ibv_sge second_part = {});

  ibv_qp* qp_;
  TxResources& resources_;
  uint32_t posted_;
  uint32_t limit_;
  uint32_t retired_;
  // Of those that took the general path.
  uint32_t last_signalled_;
  uint32_t last_read_;
  // TxResources::batches when this queue last began one.
  uint16_t last_batch_ = 0;
  const uint16_t depth_;
};

}  // namespace lazyverbs
