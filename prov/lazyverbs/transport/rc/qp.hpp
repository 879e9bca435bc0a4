#pragma once

#include <optional>

#include "transport/rc/shared_queues.hpp"

namespace lazyverbs::rc {

class Ep;

// One queue pair on an endpoint's shared queues, and the work requests that go through it.
// The posting calls give 0, -FI_EAGAIN if there is no room, or the device's refusal.
class Qp : Immovable {
 public:
  // `wake` fires for the QP's asynchronous events. `posted` is for its SendQueue.
  static Result<std::unique_ptr<Qp>> create(SharedQueues& queues, Ep& ep, Route& route, Timer& wake,
                                            uint32_t posted);
  ~Qp();

  const QueuePair& handle() const { return handle_; }
  Ep& ep() const { return ep_; }
  Route& route() const { return route_; }
  SendQueue& sends() { return sends_; }
  ReceiveQueue& receives() const { return *receives_; }
  const AsyncEvents& events() const { return events_; }

  // Whether an arriving packet can go straight to the transport's user.
  bool flowing() const { return flowing_; }
  void set_flowing(bool flowing) { flowing_ = flowing; }

  // The fast path: fill staging() with at most inline_limit() bytes, and post it in a free slot.
  // The result is an errno.
  uint32_t inline_limit() const { return handle_.inline_limit(); }
  std::byte* staging() const { return staging_.packet.data(); }
  template <bool Tracked>
  [[nodiscard, gnu::always_inline]] int post_staged(size_t size, Completion completion) {
    staging_.part.length = static_cast<uint32_t>(size);
    return sends_.post_in_slot<Tracked>(staging_.request, IBV_SEND_INLINE, completion);
  }

  // The same for a write, straight from the caller's buffer.
  [[nodiscard, gnu::always_inline]] int post_inline_write(Bytes from, RemoteMemory to,
                                                          Completion completion) {
    staging_.written_part.addr = reinterpret_cast<uintptr_t>(from.data());
    staging_.written_part.length = static_cast<uint32_t>(from.size());
    staging_.write.wr.rdma = {to.address, static_cast<uint32_t>(to.key)};
    return completion.tracked()
               ? sends_.post_in_slot<true>(staging_.write, IBV_SEND_INLINE, completion)
               : sends_.post_in_slot<false>(staging_.write, IBV_SEND_INLINE, completion);
  }

  // The same within a batch. Gives the place for the bytes.
  template <bool Tracked>
  [[gnu::always_inline]] std::byte* add_to_batch(size_t size, Completion completion) {
    Batch::Entry& entry = queues_.tx_resources().batch->add(handle_.get());
    entry.part = {reinterpret_cast<uintptr_t>(entry.bytes.data()), static_cast<uint32_t>(size), 0};
    entry.request.sg_list = &entry.part;
    entry.request.num_sge = 1;
    entry.request.opcode = IBV_WR_SEND;
    sends_.take_slot<Tracked>(entry.request, IBV_SEND_INLINE, completion);
    return entry.bytes.data();
  }

  void note_use() { last_use_ = queues_.next_use(); }
  uint64_t last_use() const { return queues_.use_of(last_use_); }

  [[nodiscard]] int send(Bytes header, IoSlice payload, Completion completion, unsigned flags = 0);
  [[nodiscard]] int get(MutableBytes into, const MemHandle* memh, RemoteMemory from,
                        Completion completion);
  [[nodiscard]] int put(IoSlice from, const MemHandle* memh, RemoteMemory to,
                        Completion completion);
  // An empty message, which the peer's transport takes as the start of traffic.
  [[nodiscard]] int send_first();

  // For Ep::notify_on_progress().
  void notify_on_progress() { wants_progress_ = true; }
  bool wants_progress() const { return wants_progress_; }
  void report_progress(IfaceEvents& events) {
    wants_progress_ = false;
    events.on_progress(route_);
  }

  // Stops all traffic. Poll, and ask drained(), before destroying the QP: adapters discard the
  // completions of a destroyed QP, and shared receive buffers would be lost with them.
  void begin_drain();
  enum class Drain : uint8_t { Sending, Receiving, Done };
  Drain drain_state();

 private:
  Qp(SharedQueues& queues, Ep& ep, Route& route, Timer& wake, QueuePair handle, uint32_t posted);

  int post_pinned(ibv_send_wr& request, Bytes range, const MemHandle& memh, Completion completion);

  bool flowing_ = false;
  bool marked_ = false;
  bool wants_progress_ = false;
  uint32_t last_use_ = 0;
  SharedQueues& queues_;
  SharedQueues::Staging& staging_;
  Ep& ep_;
  Route& route_;
  ReceiveQueue* receives_;
  // Declared before the QP, so that the buffers outlive it.
  std::unique_ptr<ReceiveQueue> own_receives_;
  SendQueue sends_;
  QueuePair handle_;
  AsyncEvents events_;
};

}  // namespace lazyverbs::rc
