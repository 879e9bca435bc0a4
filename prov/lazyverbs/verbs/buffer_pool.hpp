#pragma once

#include <list>
#include <mutex>
#include <vector>

#include "verbs/buffer_budget.hpp"
#include "verbs/registered_buffer.hpp"

namespace lazyverbs {

// Lends registered buffers of kBufferSize bytes to the workers of one PD, a few at a time. A worker
// uses its loans without any lock. It is safe from any thread.
class BufferPool : Immovable {
  struct Slab {
    RegisteredBuffer memory;
    size_t loans;
    // The first bytes of those that nobody has. It has room for all.
    std::vector<std::byte*> spare{};
  };
  using Slabs = std::list<Slab>;

 public:
  static constexpr size_t kBuffersPerLoan = 4;

  // Memory is unpinned when all of its loans have ended.
  class Loan {
   public:
    std::byte* buffer(size_t index) const { return data_.get() + index * kBufferSize; }
    uint32_t local_key() const { return data_.get_deleter().slab->memory.local_key(); }
    // Ends it, but leaves the memory pinned for the next borrower.
    void pass_on() {
      data_.get_deleter().unpins = false;
      data_.reset();
    }

   private:
    friend class BufferPool;

    struct GiveBack {
      BufferPool* pool;
      Slabs::iterator slab;
      bool unpins;
      void operator()(std::byte* data) const { pool->give_back(slab, data, unpins); }
    };

    Loan(BufferPool& pool, Slabs::iterator slab, std::byte* data)
        : data_(data, {&pool, slab, true}) {}

    std::unique_ptr<std::byte, GiveBack> data_;
  };

  explicit BufferPool(BufferBudget& budget,
                      RegisteredBuffer::Use use = RegisteredBuffer::Use::Local)
      : budget_(budget), use_(use) {}
  ~BufferPool() { drop_spare(); }

  BufferBudget& budget() const { return budget_; }

  // Adds loans for at least `least` buffers, and for up to `most` if some are spare or the budget
  // has room. After a failure, it may have added fewer.
  [[nodiscard]] int borrow(const PdRef& pd, size_t least, size_t most, std::vector<Loan>& loans);
  // Unpins what nobody has. False if there was nothing.
  bool drop_spare() noexcept;

 private:
  void lend_spare(size_t total, std::vector<Loan>& loans);
  void give_back(Slabs::iterator slab, std::byte* data, bool unpins) noexcept;
  void move_if_spare(Slabs::iterator slab, Slabs& unwanted) noexcept;

  BufferBudget& budget_;
  const RegisteredBuffer::Use use_;
  std::mutex mutex_;
  Slabs slabs_;
};

}  // namespace lazyverbs
