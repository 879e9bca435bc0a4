#pragma once

#include <deque>
#include <memory>
#include <vector>

#include "cq/completion.hpp"
#include "verbs/buffer_pool.hpp"

namespace lazyverbs {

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

// One worker's buffers for what is too big to go inline and too small to pin.
class BouncePool : Immovable {
 public:
  // `on_grown`, if there is one, fires a while after it has borrowed more than it must keep.
  BouncePool(PdRef pd, BufferPool& lender, Timer* on_grown = nullptr);

  // Takes its first buffers now, so that no send fails for want of them.
  [[nodiscard]] int open(bool with_fewest = false);
  // Lets other workers have most of them, unless any is in use. It then tries again later.
  void pass_on_spare() noexcept;

  bool has_spare() const { return spare_ != nullptr; }
  // -FI_EAGAIN if all are in use and no more can be had. A quarter is kept for those who
  // `have_none`, since stopped peers never give theirs back. The pieces of large transfers leave
  // one to messages, since they take each buffer again within the poll that frees it.
  Result<BounceBuffer*> take(bool have_none, Completion comp) {
    const bool is_piece = comp.is_private();
    if (in_use_ >= most_ - most_ / 4 && !have_none) return Failure{-FI_EAGAIN};
    const auto is_short = [&] {
      return spare_ == nullptr || (is_piece && !have_none && pieces_ + 1 >= buffers_.size());
    };
    if (is_short()) {
      const int error = replenish(have_none);
      if (is_short()) return Failure{error != 0 ? error : -FI_EAGAIN};
    }
    ++in_use_;
    pieces_ += is_piece ? 1 : 0;
    spare_->comp = comp;
    return std::exchange(spare_, spare_->next_spare);
  }
  void give_back(BounceBuffer& buffer) {
    --in_use_;
    pieces_ -= buffer.comp.is_private() ? 1 : 0;
    buffer.gathered.reset();
    buffer.next_spare = std::exchange(spare_, &buffer);
  }

 private:
  int grow(size_t least, size_t most);
  int replenish(bool is_urgent);

  PdRef pd_;
  BufferPool& lender_;
  Timer* const on_grown_;
  const size_t most_;
  size_t in_use_ = 0;
  size_t pieces_ = 0;
  BounceBuffer* spare_ = nullptr;
  unsigned shortages_to_ignore_ = 0;
  bool was_refused_ = false;
  std::vector<BufferPool::Loan> loans_;
  std::deque<BounceBuffer> buffers_;
};

}  // namespace lazyverbs
