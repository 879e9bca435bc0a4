#pragma once

#include "verbs/send_queue.hpp"

namespace lazyverbs {

// A queue pair with its send credits, its asynchronous events and its drain.
//
// Adapters discard the completions of a destroyed QP, and shared receive buffers would be lost with
// them. So begin_drain() comes first, and then drain() until it is done.
class VerbsQp : Immovable {
 public:
  enum class Drain : uint8_t { Sending, Receiving, Done };

  // `wake` fires for the events. `posted` is for the SendQueue, which leaves `kept` slots to the
  // caller.
  VerbsQp(QueuePair handle, TxResources& resources, Timer& wake, uint32_t posted = 0,
          uint32_t kept = 0)
      : sends_(handle.get(), handle.send_depth() - kept, resources, posted),
        handle_(std::move(handle)),
        events_(std::in_place, handle_.pd().context(), handle_.get(), wake) {}

  const QueuePair& handle() const { return handle_; }
  SendQueue& sends() { return sends_; }
  const SendQueue& sends() const { return sends_; }
  AsyncEvents& events() { return *events_; }  // NOLINT(bugprone-unchecked-optional-access)

  // Stops all traffic, and has the device flush what is posted.
  void begin_drain() {
    sends_.close_fast_path();
    handle_.enter_error_state();
  }

  // `poll` handles all that is in the CQ. `has_own_receives_back` is asked only without an SRQ.
  template <class Poll, class Question>
  Drain drain(Poll poll, Question has_own_receives_back) {
    // Asked before polling, so that the poll takes whatever came ahead of the event.
    const bool took_last_shared = events().seen(IBV_EVENT_QP_LAST_WQE_REACHED);
    poll();
    // Unsignalled sends that succeeded are known to be done only through a later one. Datagrams are
    // all signalled.
    if (!has_marker_ && !sends_.idle() && handle_.get()->qp_type == IBV_QPT_RC) {
      has_marker_ = sends_.post_marker() != -FI_EAGAIN;
      sends_.close_fast_path();
    }
    if (!sends_.idle()) return Drain::Sending;
    const bool is_done = handle_.get()->srq != nullptr ? took_last_shared : has_own_receives_back();
    return is_done ? Drain::Done : Drain::Receiving;
  }

  // Only sends() may be used afterwards, for the completions that some devices keep.
  void destroy() { release(); }
  QueuePair release() {
    events_.reset();
    return std::exchange(handle_, {});
  }

 private:
  SendQueue sends_;
  QueuePair handle_;
  std::optional<AsyncEvents> events_;
  bool has_marker_ = false;
};

}  // namespace lazyverbs
