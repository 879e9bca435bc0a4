#pragma once

#include "device/protection_domain.hpp"

namespace lazyverbs {

// A device's completion queue. If it can be waited for, then from birth either it is armed or its
// descriptor is readable, so a sleeper never misses a completion.
class VerbsCq {
 public:
  static Result<VerbsCq> create(const PdRef& pd, uint32_t entries, bool waitable);

  ibv_cq* get() const { return cq_.get(); }
  // -1 if it cannot be waited for.
  int descriptor() const { return channel_ ? channel_->fd : -1; }
  // Makes the descriptor quiet until the next completion. Poll afterwards.
  void rearm() const;

 private:
  PdRef pd_;  // Keeps the context open.
  Owned<ibv_comp_channel, ibv_destroy_comp_channel> channel_;
  Owned<ibv_cq, ibv_destroy_cq> cq_;
};

}  // namespace lazyverbs
