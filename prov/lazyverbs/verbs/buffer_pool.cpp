#include "verbs/buffer_pool.hpp"
#include "verbs/rails.hpp"

namespace lazyverbs {

int BufferPool::borrow(const PdRef& pd, size_t least, size_t most, std::vector<Loan>& loans) {
  const size_t needed = loans.size() + (least + kBuffersPerLoan - 1) / kBuffersPerLoan;
  const size_t wanted = std::max(needed, loans.size() + most / kBuffersPerLoan);
  loans.reserve(wanted);
  {
    const std::lock_guard guard(mutex_);
    lend_spare(wanted, loans);
  }
  size_t optional = std::min(wanted - loans.size(), budget_.room() / kBuffersPerLoan);
  if (ReplicaTable* table = pd.replica_table();
      table != nullptr && optional != 0 &&
      !table->rails().makes_room_for(optional * kBuffersPerLoan * kBufferSize)) {
    optional = 0;
  }
  const size_t count = std::max(needed - std::min(needed, loans.size()), optional);
  if (count == 0) return 0;

  // Outside the mutex, since a refusal leads to drop_spare().
  auto memory = RegisteredBuffer::create(pd, count * kBuffersPerLoan * kBufferSize, use_);
  if (!memory) return memory.error();
  Slabs fresh;
  fresh.push_back({memory.take(), count});
  const auto slab = fresh.begin();
  slab->spare.reserve(count);
  budget_.note_pinned(static_cast<ssize_t>(count * kBuffersPerLoan));
  for (size_t i = 0; i < count; ++i)
    loans.push_back({*this, slab, slab->memory.data() + i * kBuffersPerLoan * kBufferSize});
  const std::lock_guard guard(mutex_);
  slabs_.splice(slabs_.end(), fresh);
  return 0;
}

void BufferPool::lend_spare(size_t total, std::vector<Loan>& loans) {
  for (auto slab = slabs_.begin(); slab != slabs_.end(); ++slab) {
    for (; !slab->spare.empty() && loans.size() < total; slab->spare.pop_back())
      loans.push_back({*this, slab, slab->spare.back()});
  }
}

void BufferPool::give_back(Slabs::iterator slab, std::byte* data, bool unpins) noexcept {
  Slabs unwanted;
  const std::lock_guard guard(mutex_);
  slab->spare.push_back(data);
  if (unpins) move_if_spare(slab, unwanted);
}

bool BufferPool::drop_spare() noexcept {
  Slabs unwanted;
  const std::lock_guard guard(mutex_);
  for (auto next = slabs_.begin(); next != slabs_.end();) move_if_spare(next++, unwanted);
  return !unwanted.empty();
}

void BufferPool::move_if_spare(Slabs::iterator slab, Slabs& unwanted) noexcept {
  if (slab->spare.size() != slab->loans) return;
  budget_.note_pinned(-static_cast<ssize_t>(slab->loans * kBuffersPerLoan));
  unwanted.splice(unwanted.end(), slabs_, slab);
}

}  // namespace lazyverbs
