#pragma once

#include <array>
#include <cstddef>
#include <memory>
#include <new>
#include <type_traits>
#include <utility>

#include "util/immovable.hpp"

namespace lazyverbs {

// Recycles plain records, so that the data path does not allocate. A record keeps its old contents;
// its memory lasts as long as the pool.
template <class T>
class Pool : Immovable {
  static_assert(std::is_trivially_destructible_v<T>);

 public:
  Pool() = default;
  ~Pool() {
    while (slabs_) slabs_ = std::exchange(slabs_->older, nullptr);
  }

  size_t capacity() const { return capacity_; }
  bool has_spare() const { return spare_ != nullptr; }

  // After this succeeds, the next take() is safe.
  [[nodiscard]] bool reserve() { return has_spare() || grow(); }

  T& take() {
    Slot* slot = spare_;
    spare_ = slot->next_spare;
    return *slot;
  }

  void give_back(T& record) {
    auto& slot = static_cast<Slot&>(record);
    slot.next_spare = spare_;
    spare_ = &slot;
  }

  // Visits every record, spare or not.
  template <class Visit>
  void for_each(Visit visit) {
    for (Slab* slab = slabs_.get(); slab != nullptr; slab = slab->older.get()) {
      for (T& record : slab->slots) visit(record);
    }
  }

 private:
  struct Slot : T {
    Slot* next_spare;
  };
  struct Slab {
    std::array<Slot, 128> slots;
    std::unique_ptr<Slab> older;
  };

  [[gnu::noinline]] bool grow() {
    std::unique_ptr<Slab> slab(new (std::nothrow) Slab());
    if (!slab) return false;
    for (Slot& slot : slab->slots) give_back(slot);
    slab->older = std::move(slabs_);
    capacity_ += slab->slots.size();
    slabs_ = std::move(slab);
    return true;
  }

  Slot* spare_ = nullptr;
  size_t capacity_ = 0;
  std::unique_ptr<Slab> slabs_;
};

}  // namespace lazyverbs
