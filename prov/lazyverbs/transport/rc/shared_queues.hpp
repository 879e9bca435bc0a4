#pragma once

#include <array>
#include <optional>

#include "transport/iface.hpp"
#include "transport/rc/receive_queue.hpp"
#include "verbs/qp_table.hpp"
#include "verbs/send_queue.hpp"
#include "verbs/verbs_cq.hpp"

namespace lazyverbs::rc {

class Qp;

// The device resources that all of an endpoint's connections share. The first one creates them.
class alignas(kCacheLine) SharedQueues : Immovable {
 public:
  static constexpr uint32_t kSendDepth = 128;
  // For each QP, on a device without shared receive queues, and on iWARP.
  static constexpr uint32_t kOwnReceiveDepth = 16;
  // The slots of each send queue that IwarpEp uses itself.
  static constexpr uint32_t kSendsKeptOnIwarp = 4;

  // The work requests for inline packets and writes, built once, and the calls that post them.
  struct Staging : Immovable {
    Staging(PostSend for_sends, PostSend for_writes);
    const PostSend post_send;
    const PostSend post_write;
    ibv_send_wr write{};
    ibv_sge written_part{};
    ibv_send_wr request{};
    ibv_sge part{};
    // For packets that lie in a ReplayLog.
    ibv_send_wr logged{};
    ibv_sge logged_part{};
    // Written by the device, and never read.
    ibv_send_wr* refused = nullptr;
    alignas(8) std::array<std::byte, QueuePair::kMaxInline> packet{};
  };

  // This and shape_of_qps() are for the async thread, and need no lock.
  static Result<std::unique_ptr<SharedQueues>> create(const IfaceParams& params);
  QueuePairShape shape_of_qps() const;
  // Call it before any other use.
  [[nodiscard]] int attach();
  ~SharedQueues();

  const PdRef& pd() const { return pd_; }
  // Null if the device gives none.
  const ThreadDomain* thread_domain() const { return thread_domain_ ? &*thread_domain_ : nullptr; }
  bool is_iwarp() const { return pd_.port().iwarp; }
  bool has_rails() const { return pd_.replica_table() != nullptr; }
  uint32_t sends_kept() const { return is_iwarp() ? kSendsKeptOnIwarp : 0; }
  // On iWARP, a byte of no meaning. Peers read it, and we read theirs into it.
  const RegisteredBuffer& scratch() const { return scratch_; }
  // Whether a request can have two parts.
  bool gathers() const { return pd_.context().limits().max_sge >= 2; }
  const VerbsCq& cq() const { return cq_; }
  uint32_t cq_entries() const { return send_entries_ + receive_entries_; }
  size_t max_transfer() const { return max_transfer_; }
  ibv_srq* srq() const { return srq_.get(); }
  ReceiveQueue* shared_receives() { return shared_receives_ ? &*shared_receives_ : nullptr; }
  TxResources& tx_resources() { return tx_resources_; }
  Staging& staging_for(const QueuePair& qp) {
    return qp.is_extended() ? extended_staging_ : staging_;
  }
  MrCacheView& mr_cache() const { return params_.mr_cache; }
  BufferPool& buffers() const { return params_.buffers; }
  QpTable<Qp>& qps() { return qps_; }

  // Between these two, what is posted waits to go to the device in one call.
  void begin_batch();
  void end_batch() {
    post_batch();
    tx_resources_.batch = nullptr;
  }
  void post_batch() {
    if (batch_) batch_->post();
  }
  // Each call gives a larger number.
  uint32_t next_use() { return static_cast<uint32_t>(++uses_); }
  // The whole count, for the low bits that next_use() gave.
  uint64_t use_of(uint32_t low) const { return uses_ - (static_cast<uint32_t>(uses_) - low); }

  // Makes the next completion wake whoever waits for it. Poll afterwards.
  void rearm();
  // As Iface's.
  void expect_solicited() noexcept;

  // A QP with receives of its own needs room for them in the CQ.
  [[nodiscard]] bool claim_own_receives();
  void release_own_receives() { claimed_receives_ -= entries_of_qp(); }

 private:
  SharedQueues(const IfaceParams& params, PdRef pd, uint32_t send_entries);
  uint32_t entries_of_qp() const { return kOwnReceiveDepth + sends_kept(); }
  // What the async thread wakes for under manual progress. On iWARP a peer waits for our credits,
  // and Soft-iWARP raises no event for a solicited packet.
  VerbsCq::Arming async_arming() const {
    return is_iwarp() ? VerbsCq::Arming::All : VerbsCq::Arming::Solicited;
  }
  // A further rail may never carry a packet, so it starts with few buffers.
  bool starts_small() const {
    return has_rails() && &params_.protection_domain != &params_.rails->protection(0);
  }
  int create_srq();
  int create_cq();
  int create_scratch();
  void arm_low_water_event();
  void on_low_water();
  void look_in();
  void progress_automatically();
  void arm_for_solicited();
  void on_solicited();
  void drain_for_solicited();

  const IfaceParams& params_;
  PdRef pd_;
  std::optional<ThreadDomain> thread_domain_;
  QpTable<Qp> qps_;
  Staging staging_;
  Staging extended_staging_{post_inline_send, post_inline_write};
  TxResources tx_resources_;
  uint64_t uses_ = 0;
  std::unique_ptr<Batch> batch_;
  uint32_t send_entries_;
  uint32_t receive_entries_ = 0;
  uint32_t claimed_receives_ = 0;
  size_t max_transfer_ = 0;
  RegisteredBuffer scratch_;
  VerbsCq cq_;
  // Declared before the SRQ, so that the buffers outlive it.
  std::optional<ReceiveQueue> shared_receives_;
  PdObject<ibv_srq, ibv_destroy_srq> srq_;
  Timer low_water_timer_;
  Timer rearm_timer_;
  Timer pass_on_timer_;
  bool is_watched_ = false;
  std::optional<AsyncEvents> srq_events_;
  // For automatic progress, or else for solicited packets.
  std::unique_ptr<FdHandler> cq_handler_;
};

}  // namespace lazyverbs::rc
