#pragma once

#include <list>

#include "transport/shm/fd_queue.hpp"
#include "transport/shm/poller.hpp"
#include "transport/shm/socket.hpp"
#include "util/settings.hpp"

namespace lazyverbs::shm {

// Shared memory, for peers on this node. Until the first, it holds one socket and no memory.
class Iface final : public lazyverbs::Iface {
 public:
  static constexpr TransportId kId = FifoPair::kTransport;
  static constexpr bool kSendsCompleteAtOnce = true;

  explicit Iface(const IfaceParams& params);
  bool is_enabled() const override {
    return params_.protection_domain.port().node_local ||
           (params_.may_share_memory && settings().shared_memory);
  }
  int listen(const Address& local) override;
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
  // One who has connected, and not yet said who it is.
  struct Accepted {
    Socket socket;
    std::unique_ptr<FdHandler> handler;
    Clock::time_point deadline;
  };

  int open_listener(const Address& local);
  int watch_listener();
  void on_listener_readable();
  bool accept_one();
  void on_request(std::list<Accepted>::iterator accepted);
  void answer(Socket socket, ReceivedMsg& request);
  void on_timer();

  Poller poller_;
  FdQueue fd_queue_;
  Socket listener_;
  std::unique_ptr<FdHandler> handler_;
  std::list<Accepted> accepted_;
  Timer timer_;
};

}  // namespace lazyverbs::shm
