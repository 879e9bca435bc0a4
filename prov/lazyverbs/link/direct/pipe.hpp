#pragma once

#include <deque>

#include "link/direct/hub.hpp"
#include "link/direct/receives.hpp"

namespace lazyverbs::direct {

// A queue pair that carries an application's operations as they are: no header, no copy.
class Pipe : Immovable {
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
    // Fires when the pipe breaks, and for the QP's asynchronous events.
    Timer& wake;
  };
  static Result<std::unique_ptr<Pipe>> create(const PdRef& pd, Hubs& hubs, const Plan& plan);
  ~Pipe();

  const QueuePair& qp() const { return qp_; }
  Hub& hub() const { return *hub_; }
  Receives& receives() const { return *receives_; }
  AsyncEvents& events() { return *events_; }

  // The fast path of a connected pipe. False if it does not apply.
  [[gnu::always_inline]] bool try_send(ibv_sge part, size_t size, bool is_inject, Receipt receipt) {
    const bool inlined = size - 1 < qp_.inline_limit();
    if (!inlined && (is_inject || size <= kCopiedSize || size > max_message_)) return false;
    if (!sends_.has_slot() || (receipt.tracked() && !sends_.has_slip())) return false;
    part_ = part;
    return sends_.post_in_slot(request_, inlined ? IBV_SEND_INLINE : 0, receipt) == 0;
  }

  // These give 0, -FI_EAGAIN if there is no room, or the device's refusal. The request comes with
  // its opcode, its target and any fence.
  [[nodiscard]] int post(ibv_send_wr request, const Buffer& buffer, Receipt receipt);
  // For a read or an atomic of one word, whose result needs no descriptor.
  [[nodiscard]] int fetch_word(ibv_send_wr request, void* result, Receipt receipt);
  size_t max_message() const { return max_message_; }

  [[gnu::always_inline]] void complete(const ibv_wc& completion);

  // Whether a request has failed, which on a connection ends all the others too.
  bool is_broken() const { return broken_; }
  void stop();
  // True once the peer has all that was sent, or never will. Call it until then.
  bool flush();
  // The endpoint is closing, and hears no more. True once the pipe can go without loss.
  bool drain();

 private:
  static constexpr uint64_t kDetoured = uint64_t{1} << 62;

  Pipe(std::shared_ptr<Hub> hub, const Demand& demand, const Plan& plan, QueuePair qp,
       uint32_t depth, uint32_t max_parts);
  int post_with_room(ibv_send_wr& request, const Buffer& buffer, Receipt receipt);
  void complete_send(const ibv_wc& completion, SendQueue::Outcome outcome);
  void complete_receive(const ibv_wc& completion);
  void note_failure(const ibv_wc& completion);

  ibv_sge part_{};
  ibv_send_wr request_{};
  // Where an ordinary receive is reported. Null if there is none such.
  CompletionQueue* plain_queue_ = nullptr;
  Receives* receives_;
  Reporter& reporter_;
  Timer& wake_;
  size_t max_message_ = 0;
  const uint32_t max_parts_;
  bool broken_ = false;
  bool closing_ = false;
  std::optional<uint32_t> flushed_at_;
  uint64_t unused_result_ = 0;

  std::shared_ptr<Hub> hub_;
  const Demand demand_;
  // Declared before the QP, so that their memory outlives it.
  std::unique_ptr<Receives> own_receives_;
  std::deque<Detour> detours_;
  SendQueue sends_;
  const uint32_t number_;
  QueuePair qp_;
  std::unique_ptr<AsyncEvents> events_;
};

inline void Pipe::complete(const ibv_wc& completion) {
  const bool succeeded = completion.status == IBV_WC_SUCCESS;
  if (SendQueue::is_send(completion)) {
    const SendQueue::Outcome outcome = sends_.retire(completion);
    if (!succeeded || closing_ || (outcome.receipt.flags & kDetoured) != 0) [[unlikely]] {
      complete_send(completion, outcome);
    } else if (outcome.reported) {
      reporter_.transmitted(outcome.receipt.context, outcome.receipt.flags & ~Receipt::kTracked);
    }
    return;
  }
  Receives::Record& record = Receives::Record::of(completion);
  if (!succeeded || plain_queue_ == nullptr || (completion.wc_flags & IBV_WC_WITH_IMM) != 0 ||
      (record.flags & Receives::kDetoured) != 0) [[unlikely]] {
    return complete_receive(completion);
  }
  receives_->give_back(record);
  plain_queue_->push({record.context, FI_MSG | FI_RECV, completion.byte_len, nullptr, 0, 0});
}

}  // namespace lazyverbs::direct
