#pragma once

#include <deque>
#include <memory>
#include <vector>

#include "cq/completion.hpp"
#include "verbs/registered_buffer.hpp"

namespace lazyverbs {

// A buffer holds this much payload, and a header.
inline constexpr size_t kBouncePayload = 8192;
inline constexpr size_t kBounceSize = kBouncePayload + 128;

class BouncePool;

struct BounceBuffer {
  BouncePool* pool;
  std::byte* data;
  uint32_t local_key;
  BounceBuffer* next_spare = nullptr;
  // Of the request that uses it.
  uint32_t size = 0;
  Completion comp{};
  std::byte* copy_to = nullptr;
  // Of a payload that follows in the application's own buffer.
  std::shared_ptr<const Registration> gathered{};
};

// Registered buffers of kBounceSize bytes, for what is too big to go inline and too small to pin.
class BouncePool : Immovable {
 public:
  BouncePool(PdRef pd, RegisteredBuffer::Use use);

  [[nodiscard]] int grow();

  bool has_spare() const { return spare_ != nullptr; }
  // -FI_EAGAIN if all are in use and no more can be had. A quarter is kept for those who
  // `have_none`, since stopped peers never give theirs back.
  Result<BounceBuffer*> take(bool have_none) {
    if (in_use_ >= most_ - most_ / 4 && !have_none) return Failure{-FI_EAGAIN};
    const int error = spare_ == nullptr ? replenish() : 0;
    if (spare_ == nullptr) return Failure{error};
    ++in_use_;
    return std::exchange(spare_, spare_->next_spare);
  }
  void give_back(BounceBuffer& buffer) {
    --in_use_;
    buffer.gathered.reset();
    buffer.next_spare = std::exchange(spare_, &buffer);
  }

 private:
  int replenish();

  PdRef pd_;
  const RegisteredBuffer::Use use_;
  const size_t most_;
  size_t in_use_ = 0;
  BounceBuffer* spare_ = nullptr;
  unsigned shortages_to_ignore_ = 0;
  std::vector<RegisteredBuffer> slabs_;
  std::deque<BounceBuffer> buffers_;
};

}  // namespace lazyverbs
