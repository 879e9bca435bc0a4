#pragma once

#include <array>

#include "transport/rc/abandoned_requests.hpp"
#include "transport/rc/conn_cache.hpp"
#include "transport/rc/listener.hpp"
#include "transport/rc/paths.hpp"
#include "transport/rc/qp.hpp"
#include "transport/rc/rail.hpp"
#include "transport/rc/session_msg.hpp"

namespace lazyverbs::rc {

class RailEp;

// Reliable connections over verbs. A device is opened by the first of them on its rail.
class Iface final : public lazyverbs::Iface, Rail::Owner {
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
  unsigned polls_to_drain() const override;
  void arm() override {
    for (SharedQueues* queues : open_) queues->rearm();
  }
  void expect_solicited() noexcept override {
    expects_solicited_ = true;
    for (SharedQueues* queues : open_) queues->expect_solicited();
  }
  void ring_doorbells() override {
    if (queues() != nullptr) queues()->end_batch();
  }

  // The rest is for its Eps.
  size_t rail_count() const { return 1 + other_rails_.size(); }
  Rail& rail(size_t index) { return index == 0 ? own_rail_ : *other_rails_[index - 1]; }
  // Those of the domain's own port, or null until they have been opened.
  SharedQueues* queues() const { return own_rail_.queues(); }
  // All registrations are made on that port, also while other rails carry the traffic.
  Result<MemHandle> reg(Bytes range, RegFor purpose, MrDesc desc);
  // Where we listen on a rail. Unset if we do not.
  Address name_on(size_t rail) const {
    return params_.rails != nullptr ? params_.rails->name_on(rail, name_) : name_.with_context(0);
  }
  void cancel_qp(Ep& ep) {
    for (size_t index = 0; index < rail_count(); ++index) rail(index).cancel_qp(ep);
  }
  const Paths::Addresses& rail_addresses() const { return rail_addresses_; }
  // They hear when a port goes down.
  List<RailEp, Rail>& rail_eps() { return rail_eps_; }
  ConnCache& conn_cache() { return conn_cache_; }
  AbandonedRequests& abandoned_requests() { return abandoned_requests_; }
  Handshake next_request(uint64_t session);
  Handshake reply(uint64_t session) const;
  void refuse(const QueueRef& request, Refusal refusal) const;

 private:
  static constexpr int kBatch = 16;

  std::unique_ptr<Ep> make_ep(Route& route);
  void on_opened(Rail& rail) noexcept override;
  void on_qp_made() noexcept override;
  void on_port_down(Rail& rail) noexcept override;
  static int poll_rails(ibv_cq* self, int room, ibv_wc* completions) noexcept;
  void on_requests();
  // False if it was refused.
  bool take_up(ConnRequest& request);
  Refusal check_addresses(const ConnRequest& request);
  // These two take the completions in a row that are of one QP, and give the next.
  template <bool Counts, class Events>
  const ibv_wc* dispatch_run(const ibv_wc* wc, const ibv_wc* end, Qp& qp,
                             CompletionQueue* transmit_queue, Events& events);
  template <class Events>
  [[gnu::noinline]] const ibv_wc* dispatch_counted(const ibv_wc* wc, const ibv_wc* end, Qp& qp,
                                                   Events& events) {
    return dispatch_run<true>(wc, end, qp, params_.reporter.transmit_queue(), events);
  }
  static void end_counted_run(Qp& qp, uint32_t packets);

  void dispatch_unusual(const ibv_wc& wc, Qp* qp);

  // With several rails open, these are this object and poll_rails().
  ibv_cq* cq_ = nullptr;
  PollCq poll_cq_ = nullptr;
  // Those that the last poll's completions are from.
  SharedQueues* polled_ = nullptr;
  const uint64_t incarnation_;
  uint64_t attempts_ = 0;
  bool expects_solicited_ = false;
  std::vector<SharedQueues*> open_;
  size_t next_to_poll_ = 0;
  Rail own_rail_;
  std::vector<std::unique_ptr<Rail>> other_rails_;
  Paths::Addresses rail_addresses_{};
  List<RailEp, Rail> rail_eps_;
  std::optional<PdRef> pd_for_registering_;
  Clock::time_point pd_refused_until_;
  AbandonedRequests abandoned_requests_;
  ConnCache conn_cache_;
  std::array<ibv_wc, kBatch> wcs_{};
  std::optional<BufferBudget::Claim> claim_;

  // A queue pair has been made since a request was last taken up.
  bool requests_have_turn_ = false;
  std::optional<Inboxes<ConnRequest>::Inbox> inbox_;
};

template <bool Counts, class Events>
[[gnu::always_inline]] inline const ibv_wc* Iface::dispatch_run(const ibv_wc* wc, const ibv_wc* end,
                                                                Qp& qp,
                                                                CompletionQueue* transmit_queue,
                                                                Events& events) {
  const uint32_t qp_number = wc->qp_num;
  uint32_t packets = 0;
  do {
    const bool is_usual = wc->status == IBV_WC_SUCCESS && qp.flowing();
    const bool is_send = SendQueue::is_send(*wc);
    if (is_usual && !is_send && wc->byte_len >= kMinPacketHeader &&
        !(Counts && is_session_msg(*ReceiveQueue::Buffer::of(*wc).data()))) [[likely]] {
      ReceiveQueue::Buffer& buffer = ReceiveQueue::Buffer::of(*wc);
      ++packets;
      events.on_packet(qp.route(), {buffer.data(), wc->byte_len});
      qp.receives().recycle(buffer);
    } else if (!is_usual || !is_send || !qp.sends().retire_plain(*wc, transmit_queue)) {
      dispatch_unusual(*wc, &qp);
    }
    ++wc;
  } while (wc != end && wc->qp_num == qp_number);
  if constexpr (Counts) end_counted_run(qp, packets);
  return wc;
}

template <class Events>
[[gnu::always_inline]] inline void Iface::dispatch(int count, Events& events) {
  const ibv_wc* wc = wcs_.data();
  const ibv_wc* const end = wc + count;
  CompletionQueue* const transmit_queue = params_.reporter.transmit_queue();
  // Completions come in runs from one QP, and no QP goes away during a dispatch.
  do {
    Qp* const qp = polled_->qps().find(wc->qp_num);
    if (qp == nullptr) [[unlikely]] {
      dispatch_unusual(*wc++, nullptr);
      continue;
    }
    qp->note_use();
    if (qp->needs_attention()) [[unlikely]] {
      qp->report_progress(events);
      if (qp->counts_packets()) {
        wc = dispatch_counted(wc, end, *qp, events);
        continue;
      }
    }
    wc = dispatch_run<false>(wc, end, *qp, transmit_queue, events);
  } while (wc != end);
}

}  // namespace lazyverbs::rc
