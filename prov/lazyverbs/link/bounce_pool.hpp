#pragma once

#include <deque>
#include <vector>

#include "link/channel.hpp"
#include "memory/slab.hpp"

namespace lazyverbs {

struct BounceBuffer {
  std::byte* data;
  uint32_t local_key;
  BounceBuffer* next_spare;
};

// Registered buffers of kMaxPacket bytes, for what is too big to go inline and too small to pin.
class BouncePool : Immovable {
 public:
  explicit BouncePool(PdRef pd) : pd_(std::move(pd)) {}

  [[nodiscard]] int grow();

  // Null if all are in use and no more can be had.
  BounceBuffer* take() {
    if (spare_ == nullptr && (!may_grow_ || grow() != 0)) return nullptr;
    return std::exchange(spare_, spare_->next_spare);
  }
  void give_back(BounceBuffer& buffer) { buffer.next_spare = std::exchange(spare_, &buffer); }

 private:
  PdRef pd_;
  BounceBuffer* spare_ = nullptr;
  bool may_grow_ = true;
  std::vector<Slab> slabs_;
  std::deque<BounceBuffer> buffers_;
};

}  // namespace lazyverbs
