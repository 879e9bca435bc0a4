#pragma once

#include <array>

#include "transport/rc/abandoned_requests.hpp"
#include "transport/rc/conn_cache.hpp"
#include "transport/rc/listener.hpp"
#include "transport/rc/qp.hpp"
#include "transport/rc/qp_factory.hpp"

namespace lazyverbs::rc {

// Reliable connections over verbs. The device is opened by the first of them.
class Iface final : public lazyverbs::Iface {
 public:
  using Listener = rc::Listener;
  static constexpr TransportId kId = Qp::kTransport;

  explicit Iface(const IfaceParams& params);
  ~Iface();
  void attach(Listener& listener, const Address& name);
  bool connect(Route& route, bool is_last) override;

  bool is_open() const override { return cq_ != nullptr; }
  int poll() override { return poll_cq_(cq_, kBatch, wcs_.data()); }
  template <class Events>
  void dispatch(int count, Events& events);
  unsigned polls_to_drain() const override {
    return queues_ ? queues_->cq_entries() / kBatch + 1 : 0;
  }
  void arm() override {
    if (queues_) queues_->rearm();
  }
  void expect_solicited() noexcept override {
    expects_solicited_ = true;
    if (queues_) queues_->expect_solicited();
  }
  void ring_doorbells() override {
    if (queues_) queues_->end_batch();
  }

  // For its Eps. The queues are null until they have been opened.
  SharedQueues* queues() const { return queues_.get(); }
  // Ep::on_queue_pair() follows, unless the order is cancelled.
  void order_qp(Ep& ep);
  void cancel_qp(Ep& ep) { std::erase(awaiting_qps_, &ep); }
  ConnCache& conn_cache() { return conn_cache_; }
  AbandonedRequests& abandoned_requests() { return abandoned_requests_; }
  Handshake next_request(uint64_t session);
  Handshake reply(uint64_t session) const;
  void refuse(const QueueRef& request, Refusal refusal) const;

 private:
  static constexpr int kBatch = 16;

  std::unique_ptr<Ep> make_ep(Route& route);
  void on_made(QpFactory::Made made) noexcept;
  int open_queues(std::unique_ptr<SharedQueues>& queues);
  void on_requests();
  // False if it was refused.
  bool take_up(ConnRequest& request);
  Refusal check_addresses(const Connection& request, const Address& peer) const;

  void dispatch_unusual(const ibv_wc& wc, Qp* qp);

  ibv_cq* cq_ = nullptr;
  PollCq poll_cq_ = nullptr;
  const uint64_t incarnation_;
  uint64_t attempts_ = 0;
  bool expects_solicited_ = false;
  std::unique_ptr<SharedQueues> queues_;
  AbandonedRequests abandoned_requests_;
  ConnCache conn_cache_;
  std::array<ibv_wc, kBatch> wcs_{};
  std::optional<BufferBudget::Claim> claim_;
  // The earliest first.
  std::vector<Ep*> awaiting_qps_;
  QpFactory factory_;
  // A queue pair has been made since a request was last taken up.
  bool requests_have_turn_ = false;
  std::optional<Inboxes<ConnRequest>::Inbox> inbox_;
};

template <class Events>
[[gnu::always_inline]] inline void Iface::dispatch(int count, Events& events) {
  const ibv_wc* wc = wcs_.data();
  const ibv_wc* const end = wc + count;
  CompletionQueue* const transmit_queue = params_.reporter.transmit_queue();
  // Completions come in runs from one QP, and no QP goes away during a dispatch.
  do {
    const uint32_t qp_number = wc->qp_num;
    Qp* const qp = queues_->qps().find(qp_number);
    if (qp == nullptr) [[unlikely]] {
      dispatch_unusual(*wc++, nullptr);
      continue;
    }
    qp->note_use();
    if (qp->wants_progress()) [[unlikely]]
      qp->report_progress(events);
    do {
      const bool is_usual = wc->status == IBV_WC_SUCCESS && qp->flowing();
      const bool is_send = SendQueue::is_send(*wc);
      if (is_usual && !is_send && wc->byte_len >= kMinPacketHeader) [[likely]] {
        ReceiveQueue::Buffer& buffer = ReceiveQueue::Buffer::of(*wc);
        events.on_packet(qp->route(), {buffer.data(), wc->byte_len});
        qp->receives().recycle(buffer);
      } else if (!is_usual || !is_send || !qp->sends().retire_plain(*wc, transmit_queue)) {
        dispatch_unusual(*wc, qp);
      }
      ++wc;
    } while (wc != end && wc->qp_num == qp_number);
  } while (wc != end);
}

}  // namespace lazyverbs::rc
