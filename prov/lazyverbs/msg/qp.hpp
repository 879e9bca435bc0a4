#pragma once

#include <deque>

#include "msg/device_cq.hpp"
#include "msg/receives.hpp"
#include "verbs/verbs_qp.hpp"

namespace lazyverbs::msg {

// A queue pair that carries an application's operations as they are: no header, no copy.
class Qp : Immovable {
 public:
  // What may be sent without a descriptor, whatever the device can take inline.
  static constexpr size_t kCopiedSize = QueuePair::kMaxInline;

  struct Plan {
    ibv_qp_type type;
    size_t sends;
    size_t receives;
    // Null for a queue of its own.
    Receives* shared_receives;
    Reporter& reporter;
    // Fires when the QP breaks, and for the QP's asynchronous events.
    Timer& wake;
  };
  static Result<std::unique_ptr<Qp>> create(const PdRef& pd, DeviceCqs& device_cqs,
                                            const Plan& plan);
  ~Qp();

  const QueuePair& handle() const { return verbs_.handle(); }
  DeviceCq& device_cq() const { return *device_cq_; }
  Receives& receives() const { return *receives_; }
  AsyncEvents& events() { return verbs_.events(); }

  // The fast path of a connected QP. It gives a libfabric result; if the device refuses, the
  // caller's next try takes the general path.
  bool is_inlined(size_t size) const { return size - 1 < handle().inline_limit(); }
  bool is_sent_in_place(size_t size) const { return size > kCopiedSize && size <= max_message_; }
  template <bool Tracked>
  bool has_slot() const {
    return verbs_.sends().has_slot() && (!Tracked || verbs_.sends().has_spare_op());
  }
  template <bool Tracked>
  [[gnu::always_inline]] ssize_t send(ibv_sge part, unsigned flags, Completion comp) {
    part_ = part;
    sends().take_slot<Tracked>(request_, flags, comp);
    return sends().post_in_slot(request_) == 0 ? 0 : -FI_EAGAIN;
  }

  // These give 0, -FI_EAGAIN if there is no room, or the device's refusal. The request comes with
  // its opcode, its target and any fence.
  [[nodiscard]] int post(ibv_send_wr request, const Buffer& buffer, Completion comp);
  // For a read or an atomic of one word, whose result needs no descriptor.
  [[nodiscard]] int fetch_word(ibv_send_wr request, void* result, Completion comp);
  size_t max_message() const { return max_message_; }

  [[gnu::always_inline]] void complete(const ibv_wc& wc);

  // Whether a request has failed, which on a connection ends all the others too.
  bool is_broken() const { return broken_; }
  // Whether one of our own requests was the cause.
  bool is_at_fault() const { return at_fault_; }
  void stop();
  // True once the peer has all that was sent, or never will. Call it until then.
  bool flush(FlushMark& mark);
  // After stop(): true once the device has given back all that was posted.
  bool is_drained();
  // After stop(): cancels what the device has not given back, and ignores it from now on.
  void abandon();
  // The endpoint is closing, and hears no more.
  void fall_silent() {
    silent_ = true;
    plain_queue_ = nullptr;
  }
  // Ends an operation that never reached the device.
  void cancel(Completion comp) { report(comp, -FI_ECANCELED, 0); }

 private:
  Qp(std::shared_ptr<DeviceCq> device_cq, const Demand& demand, const Plan& plan, QueuePair handle,
     uint32_t max_parts);
  SendQueue& sends() { return verbs_.sends(); }
  int post_with_room(ibv_send_wr& request, const Buffer& buffer, Completion comp);
  void complete_other(const ibv_wc& wc) noexcept;
  void report(Completion comp, int error, int device_status);
  void complete_receive(const ibv_wc& wc);
  void note_failure(const ibv_wc& wc);

  ibv_sge part_{};
  ibv_send_wr request_{};
  // Where an ordinary receive is reported. Null if nothing is ordinary any more.
  CompletionQueue* plain_queue_ = nullptr;
  CompletionQueue* transmit_queue_;
  Receives* receives_;
  Reporter& reporter_;
  Timer& wake_;
  size_t max_message_ = 0;
  const uint32_t max_parts_;
  bool broken_ = false;
  bool at_fault_ = false;
  bool silent_ = false;
  bool abandoned_ = false;
  uint64_t unused_result_ = 0;

  std::shared_ptr<DeviceCq> device_cq_;
  const Demand demand_;
  // Declared before the QP, so that their memory outlives it.
  std::unique_ptr<Receives> own_receives_;
  std::deque<SgeBounce> bounces_;
  const uint32_t number_;
  VerbsQp verbs_;
};

inline void Qp::complete(const ibv_wc& wc) {
  CompletionQueue* queue = plain_queue_;
  if (wc.status == IBV_WC_SUCCESS && queue != nullptr) [[likely]] {
    if (SendQueue::is_send(wc)) {
      if (sends().retire_plain(wc, transmit_queue_)) return;
    } else if (Receives::Record& record = Receives::Record::of(wc);
               (wc.wc_flags & IBV_WC_WITH_IMM) == 0 && (record.flags & Receives::kBounced) == 0) {
      receives_->give_back(record);
      return queue->push({record.context, FI_MSG | FI_RECV, wc.byte_len, nullptr, 0, 0});
    }
  }
  complete_other(wc);
}

}  // namespace lazyverbs::msg
