#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <memory>
#include <new>
#include <type_traits>
#include <utility>

namespace lazyverbs {

// A first-in, first-out queue that allocates only beyond what was reserved. It spreads over the
// reserve only as it fills, so the rest takes neither pages nor cache.
template <class T>
class GrowingRing {
  static_assert(std::is_trivially_copyable_v<T>);

 public:
  bool empty() const { return head_ == tail_; }
  size_t size() const { return tail_ - head_; }
  // How many items have ever been taken, and added.
  uint64_t head() const { return head_; }
  uint64_t tail() const { return tail_; }

  const T& front() const { return items_.get()[head_ & (capacity_ - 1)]; }
  // The item stays valid until the next is added.
  const T& pop_front() { return items_.get()[head_++ & (capacity_ - 1)]; }
  template <class Visit>
  void pop_front(size_t count, Visit visit) {
    const T* const items = items_.get();
    const size_t mask = capacity_ - 1;
    for (uint64_t at = std::exchange(head_, head_ + count), end = head_; at != end; ++at)
      visit(items[at & mask]);
  }
  bool has_room() const { return size() < capacity_; }
  [[nodiscard]] bool make_room() noexcept { return has_room() || grow(); }
  // Gives the new item, for the caller to fill in.
  T& push_back() { return items_.get()[tail_++ & (capacity_ - 1)]; }

  [[nodiscard]] bool reserve(size_t count) noexcept {
    if (count <= reserved_) return true;
    count = std::bit_ceil(std::max(count, kSmallest));
    std::unique_ptr<T, Release> items(
        static_cast<T*>(::operator new(count * sizeof(T), std::nothrow)));
    if (!items) return false;
    std::copy_n(items_.get(), capacity_, items.get());
    items_ = std::move(items);
    reserved_ = count;
    return true;
  }

 private:
  static constexpr size_t kSmallest = 64;

  struct Release {
    void operator()(T* items) const { ::operator delete(items); }
  };

  [[gnu::noinline]] bool grow() noexcept {
    const size_t capacity = std::max(2 * capacity_, kSmallest);
    if (!reserve(capacity)) return false;
    // Each item then belongs either where it is, or at the same place in the new half.
    std::copy_n(items_.get(), capacity_, items_.get() + capacity_);
    capacity_ = capacity;
    return true;
  }

  std::unique_ptr<T, Release> items_;
  size_t capacity_ = 0;
  uint64_t head_ = 0;
  uint64_t tail_ = 0;
  size_t reserved_ = 0;
};

}  // namespace lazyverbs
