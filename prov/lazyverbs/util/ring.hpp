#pragma once

#include <array>
#include <cstddef>
#include <utility>

namespace lazyverbs {

// A first-in, first-out queue of at most N items, which never allocates.
template <class T, size_t N>
class Ring {
 public:
  bool empty() const { return head_ == tail_; }
  bool full() const { return tail_ - head_ == N; }
  size_t size() const { return tail_ - head_; }
  T& operator[](size_t index) { return items_[(head_ + index) % N]; }
  const T& operator[](size_t index) const { return items_[(head_ + index) % N]; }
  T& front() { return items_[head_ % N]; }
  T& back() { return items_[(tail_ - 1) % N]; }
  void push_back(T item) { items_[tail_++ % N] = std::move(item); }
  T pop_front() { return std::exchange(items_[head_++ % N], T()); }

 private:
  std::array<T, N> items_{};
  size_t head_ = 0;
  size_t tail_ = 0;
};

}  // namespace lazyverbs
