#pragma once

#include <deque>
#include <vector>

#include "link/channel.hpp"
#include "memory/slab.hpp"

namespace lazyverbs {

struct BounceBuffer {
  std::byte* data;
  uint32_t local_key;
  BounceBuffer* next_spare = nullptr;
  // Of the request that uses it.
  uint32_t size = 0;
  Receipt receipt{};
  std::byte* copy_to = nullptr;
};

// Registered buffers of kMaxPacket bytes, for what is too big to go inline and too small to pin.
class BouncePool : Immovable {
 public:
  explicit BouncePool(PdRef pd) : pd_(std::move(pd)) {}

  [[nodiscard]] int grow();

  // -FI_EAGAIN if all are in use and no more can be had.
  Result<BounceBuffer*> take() {
    if (spare_ == nullptr) {
      if (const int error = replenish()) return Failure{error};
    }
    return std::exchange(spare_, spare_->next_spare);
  }
  void give_back(BounceBuffer& buffer) { buffer.next_spare = std::exchange(spare_, &buffer); }

 private:
  int replenish();

  PdRef pd_;
  BounceBuffer* spare_ = nullptr;
  unsigned shortages_to_ignore_ = 0;
  std::vector<Slab> slabs_;
  std::deque<BounceBuffer> buffers_;
};

}  // namespace lazyverbs
