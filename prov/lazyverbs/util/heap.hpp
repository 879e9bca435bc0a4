// An intrusive binary heap, from which any item can be removed. It owns nothing.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace lazyverbs {

struct HeapNode {
  static constexpr uint32_t kAbsent = UINT32_MAX;
  uint32_t heap_index = kAbsent;
};

// T is a HeapNode with operator<. The least comes first.
template <class T>
class Heap {
 public:
  bool empty() const { return items_.empty(); }
  T& front() const { return *items_.front(); }

  // With no more than `count` items, push() then allocates nothing.
  void reserve(size_t count) {
    if (count > items_.capacity()) items_.reserve(count + count / 2);
  }
  void push(T& item) {
    items_.push_back(&item);
    sift(item, items_.size() - 1);
  }
  // The item need not be in the heap.
  void erase(T& item) {
    if (item.heap_index == HeapNode::kAbsent) return;
    T& last = *items_.back();
    items_.pop_back();
    if (&last != &item) sift(last, item.heap_index);
    item.heap_index = HeapNode::kAbsent;
  }

 private:
  void place(T& item, size_t index) {
    items_[index] = &item;
    item.heap_index = static_cast<uint32_t>(index);
  }
  void sift(T& item, size_t hole) {
    for (; hole != 0 && item < *items_[(hole - 1) / 2]; hole = (hole - 1) / 2) {
      place(*items_[(hole - 1) / 2], hole);
    }
    for (size_t child = 2 * hole + 1; child < items_.size(); child = 2 * hole + 1) {
      if (child + 1 < items_.size() && *items_[child + 1] < *items_[child]) ++child;
      if (!(*items_[child] < item)) break;
      place(*items_[child], hole);
      hole = child;
    }
    place(item, hole);
  }

  std::vector<T*> items_;
};

}  // namespace lazyverbs
