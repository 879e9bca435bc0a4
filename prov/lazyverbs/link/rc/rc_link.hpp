#pragma once

#include <array>

#include "link/rc/rc_channel.hpp"

namespace lazyverbs::rc {

// An RDM endpoint's reliable connections: it listens, makes channels, and polls for all of them.
// The routes that hold its channels must be destroyed first.
class RcLink final : ConnectionOwner, Immovable {
 public:
  RcLink(const LinkEnvironment& environment, ConnectionManager& manager)
      : station_(environment, manager) {}

  // Opens no device. Port 0 picks a free one.
  [[nodiscard]] int listen(const Address& local);
  const Address& name() const { return station_.name(); }

  // Gives the route a channel, which starts connecting.
  void dial(Route& route);

  // Whether it has a device to poll. That comes with the first connection, and stays.
  bool is_open() const { return station_.cq() != nullptr; }
  // Takes a batch of completions from the device, to be passed to dispatch().
  int poll() { return ibv_poll_cq(station_.cq(), kBatch, completions_.data()); }
  // A template, so that the user's handlers are inlined.
  template <class Events>
  void dispatch(int count, Events& events);

  // How many polls are sure to take all that is in the queue now.
  unsigned polls_to_catch_up() const;
  void rearm() const;
  // Null until it is open.
  SharedQueues* queues() const { return station_.queues(); }

 private:
  static constexpr int kBatch = 16;

  void on_request(QueueRef request) override;
  void on_ended(int error, Bytes data) override;
  void dispatch_unusual(const ibv_wc& completion, Wire* wire);

  Station station_;
  std::array<ibv_wc, kBatch> completions_{};
  AllocRef listener_;
};

template <class Events>
[[gnu::always_inline]] inline void RcLink::dispatch(int count, Events& events) {
  const ibv_wc* completion = completions_.data();
  const ibv_wc* const end = completion + count;
  CompletionQueue* const transmit_queue = station_.environment().reporter.transmit_queue();
  // Completions come in runs from one QP, and no wire goes away during a dispatch.
  do {
    const uint32_t qp_number = completion->qp_num;
    Wire* const wire = station_.queues()->wires().find(qp_number);
    if (wire == nullptr) [[unlikely]] {
      dispatch_unusual(*completion++, nullptr);
      continue;
    }
    wire->note_use();
    if (wire->wants_news()) [[unlikely]] {
      wire->give_news(events);
    }
    do {
      const bool is_usual = completion->status == IBV_WC_SUCCESS && wire->flowing();
      if (is_usual && !SendQueue::is_send(*completion)) [[likely]] {
        ReceiveQueue::Buffer& buffer = ReceiveQueue::Buffer::of(*completion);
        events.on_packet(wire->route(), {buffer.data(), completion->byte_len});
        wire->receives().recycle(buffer);
      } else if (!is_usual || !wire->sends().retire_plain(*completion, transmit_queue)) {
        dispatch_unusual(*completion, wire);
      }
      ++completion;
    } while (completion != end && completion->qp_num == qp_number);
  } while (completion != end);
}

}  // namespace lazyverbs::rc
