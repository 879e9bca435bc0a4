// An intrusive hash table that finds items by a pointer, such as an operation's context.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <new>
#include <span>

#include "util/list.hpp"

namespace lazyverbs {

// The top bits of this product depend on all of the word's.
constexpr uint64_t scatter(uint64_t word) { return word * 0x9e3779b97f4a7c15; }

// `Key` is a member of T. Items may share a key, and are then found in order of insertion. Nothing
// here fails: without the memory to grow, searches are only slower. It owns nothing.
template <class T, class Tag, auto Key>
class HashIndex : Immovable {
 public:
  void insert(T& item) noexcept {
    if (++size_ > kMaxLoad * buckets_.size()) grow();
    bucket_of(std::invoke(Key, item)).push_back(item);
  }
  // The item need not be in the table.
  void erase(T& item) {
    ListNode<Tag>& node = item;
    if (node.attached()) --size_;
    node.detach();
  }
  void clear() {
    for (Bucket& bucket : buckets_) {
      while (!bucket.empty()) bucket.pop_front();
    }
    buckets_ = {&only_bucket_, 1};
    storage_.reset();
    size_ = 0;
  }

  // Each has left the table when `visit` gets it.
  template <class Visit>
  void take_each(Visit visit) {
    for (Bucket& bucket : buckets_) {
      for (; !bucket.empty(); --size_) visit(bucket.pop_front());
    }
  }

  T* find(const void* key) {
    for (T& item : bucket_of(key)) {
      if (std::invoke(Key, item) == key) return &item;
    }
    return nullptr;
  }
  template <class Visit>
  void for_each(const void* key, Visit visit) {
    for (T& item : bucket_of(key)) {
      if (std::invoke(Key, item) == key) visit(item);
    }
  }
  template <class Visit>
  void for_each(Visit visit) {
    for (Bucket& bucket : buckets_) {
      for (T& item : bucket) visit(item);
    }
  }

 private:
  using Bucket = List<T, Tag>;
  // High, because each connection has an item in one of these.
  static constexpr size_t kMaxLoad = 4;

  Bucket& bucket_of(const void* key) {
    return buckets_[(scatter(reinterpret_cast<uintptr_t>(key)) >> 32) * buckets_.size() >> 32];
  }
  [[gnu::noinline]] void grow() noexcept {
    const size_t count = 2 * buckets_.size();
    std::unique_ptr<Bucket[]> other(new (std::nothrow) Bucket[count]);
    if (!other) return;
    storage_.swap(other);
    for (Bucket& old : std::exchange(buckets_, {storage_.get(), count})) {
      while (!old.empty()) {
        T& item = old.pop_front();
        bucket_of(std::invoke(Key, item)).push_back(item);
      }
    }
  }

  Bucket only_bucket_;
  std::span<Bucket> buckets_{&only_bucket_, 1};
  std::unique_ptr<Bucket[]> storage_;
  size_t size_ = 0;
};

}  // namespace lazyverbs
