#pragma once

#include "transport/shm/fd_queue.hpp"
#include "transport/shm/listener.hpp"
#include "transport/shm/poller.hpp"

namespace lazyverbs::shm {

// Shared memory, for peers on this node. Until the first, it holds nothing.
class Iface final : public lazyverbs::Iface {
 public:
  using Listener = shm::Listener;
  static constexpr TransportId kId = FifoPair::kTransport;
  static constexpr bool kSendsCompleteAtOnce = true;

  explicit Iface(const IfaceParams& params)
      : lazyverbs::Iface(params), poller_(params), fd_queue_(params.executor) {}

  void attach(Listener& listener, const Address& name);
  bool connect(Route& route, bool is_last) override;

  bool is_open() const override { return poller_.is_open(); }
  bool may_have_events() const override { return poller_.has_events(); }
  int poll() override {
    if (poller_.has_events()) [[unlikely]] {
      // Keeps the compiler from computing the result, which takes an empty poll longer.
      asm("");
      return 1;
    }
    return 0;
  }
  template <class Events>
  [[gnu::always_inline]] void dispatch(int /*count*/, Events& events) {
    poller_.dispatch(events);
  }
  unsigned polls_to_drain() const override {
    return is_open() ? Segment::kLargestRing / kLine / FifoPair::kBatch : 0;
  }
  bool has_deferred() const override { return poller_.owes_completions(); }
  bool run_deferred() override { return poller_.deliver_completions(); }
  void arm() override { poller_.rearm(); }

  // For its Eps.
  Poller& poller() { return poller_; }
  FdQueue& fd_queue() { return fd_queue_; }

 private:
  void on_requests();
  void answer(ConnRequest& request);

  Poller poller_;
  FdQueue fd_queue_;
  std::optional<Inboxes<ConnRequest>::Inbox> inbox_;
};

}  // namespace lazyverbs::shm
