#pragma once

#include "verbs/thread_domain.hpp"

namespace lazyverbs {

// A device's completion queue. If it has a descriptor, then from birth it is armed, or the
// descriptor is readable, or a call here has said otherwise. So a sleeper never misses a
// completion.
class VerbsCq {
 public:
  // The completions that make the descriptor readable.
  enum class Arming : uint8_t { None, Solicited, All };

  // With a thread domain it is extended and has no lock, if the device allows. With Arming::None it
  // has no descriptor.
  static Result<VerbsCq> create(const PdRef& pd, uint32_t entries, Arming arming,
                                const ThreadDomain* thread_domain = nullptr);

  ibv_cq* get() const { return cq_.get(); }
  // A driver throws nothing, and saying so lets a poll end in a tail call.
  PollCq poll_call() const {
    return is_extended_ ? poll_extended : reinterpret_cast<PollCq>(cq_->context->ops.poll_cq);
  }
  // -1 if it cannot be waited for.
  int descriptor() const { return channel_ ? channel_->fd : -1; }
  // Makes the descriptor quiet until the next completion. Poll afterwards. False if the device
  // refuses: the descriptor then reports nothing, so call again instead of sleeping.
  [[nodiscard]] bool rearm(Arming wanted = Arming::All);
  // Only makes it quiet. If it was readable, nothing is armed afterwards.
  void take_event();
  Arming arming() const { return arming_; }

 private:
  PdRef pd_;  // Keeps the context open.
  Context::CountedCq counted_;
  Owned<ibv_comp_channel, ibv_destroy_comp_channel> channel_;
  Owned<ibv_cq, ibv_destroy_cq> cq_;
  bool is_extended_ = false;
  Arming arming_ = Arming::None;
  bool is_deaf_ = false;
};

}  // namespace lazyverbs
