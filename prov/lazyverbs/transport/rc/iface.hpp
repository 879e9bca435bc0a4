#pragma once

#include <array>

#include "transport/rc/ep.hpp"

namespace lazyverbs::rc {

// An RDM endpoint's reliable connections: it listens, makes Eps, and polls for all of them.
// The routes that hold its Eps must be destroyed first.
class Iface final : ConnectionOwner, Immovable {
 public:
  Iface(const IfaceParams& params, ConnectionManager& manager) : station_(params, manager) {}

  // Opens no device. Port 0 picks a free one.
  [[nodiscard]] int listen(const Address& local);
  const Address& name() const { return station_.name(); }

  // Gives the route an Ep, which starts connecting.
  void connect(Route& route);

  // Whether it has a device to poll. That comes with the first connection, and stays.
  bool is_open() const { return station_.cq() != nullptr; }
  // Takes a batch of completions from the device, to be passed to dispatch().
  int poll() { return ibv_poll_cq(station_.cq(), kBatch, wcs_.data()); }
  // A template, so that the user's handlers are inlined.
  template <class Events>
  void dispatch(int count, Events& events);

  // How many polls are sure to take all that is in the queue now.
  unsigned polls_to_drain() const;
  void rearm() const;
  // Null until it is open.
  SharedQueues* queues() const { return station_.queues(); }

 private:
  static constexpr int kBatch = 16;

  void on_request(QueueRef request) override;
  void on_ended(int error, Bytes data) override;
  void dispatch_unusual(const ibv_wc& wc, Qp* qp);

  Station station_;
  std::array<ibv_wc, kBatch> wcs_{};
  AllocRef listener_;
};

template <class Events>
[[gnu::always_inline]] inline void Iface::dispatch(int count, Events& events) {
  const ibv_wc* wc = wcs_.data();
  const ibv_wc* const end = wc + count;
  CompletionQueue* const transmit_queue = station_.params().reporter.transmit_queue();
  // Completions come in runs from one QP, and no QP goes away during a dispatch.
  do {
    const uint32_t qp_number = wc->qp_num;
    Qp* const qp = station_.queues()->qps().find(qp_number);
    if (qp == nullptr) [[unlikely]] {
      dispatch_unusual(*wc++, nullptr);
      continue;
    }
    qp->note_use();
    if (qp->wants_progress()) [[unlikely]] {
      qp->report_progress(events);
    }
    do {
      const bool is_usual = wc->status == IBV_WC_SUCCESS && qp->flowing();
      if (is_usual && !SendQueue::is_send(*wc)) [[likely]] {
        ReceiveQueue::Buffer& buffer = ReceiveQueue::Buffer::of(*wc);
        events.on_packet(qp->route(), {buffer.data(), wc->byte_len});
        qp->receives().recycle(buffer);
      } else if (!is_usual || !qp->sends().retire_plain(*wc, transmit_queue)) {
        dispatch_unusual(*wc, qp);
      }
      ++wc;
    } while (wc != end && wc->qp_num == qp_number);
  } while (wc != end);
}

}  // namespace lazyverbs::rc
