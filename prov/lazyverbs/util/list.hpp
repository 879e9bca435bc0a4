// Intrusive containers. The tag makes each list recover its elements through the right link.
#pragma once

#include <cstddef>
#include <utility>

#include "util/immovable.hpp"

namespace lazyverbs {

template <class T, class Tag>
class List;

template <class Tag = void>
class ListNode {
 public:
  ListNode() = default;
  ListNode(const ListNode&) = delete;
  ListNode& operator=(const ListNode&) = delete;

  // Meaningful only if the node always leaves its list through detach().
  bool attached() const { return next_ != nullptr; }

  void unlink() {
    previous_->next_ = next_;
    next_->previous_ = previous_;
  }

  void detach() {
    if (!attached()) return;
    unlink();
    next_ = nullptr;
  }

 private:
  template <class, class>
  friend class List;
  ListNode* next_ = nullptr;
  ListNode* previous_ = nullptr;
};

// Doubly linked. It owns nothing.
template <class T, class Tag = void>
class List : Immovable {
  using Node = ListNode<Tag>;

 public:
  class Iterator {
   public:
    explicit Iterator(Node* node) : node_(node) {}
    T& operator*() const { return static_cast<T&>(*node_); }
    Iterator& operator++() {
      node_ = node_->next_;
      return *this;
    }
    bool operator==(const Iterator&) const = default;

   private:
    Node* node_;
  };

  List() { head_.next_ = head_.previous_ = &head_; }

  bool empty() const { return head_.next_ == &head_; }
  T& front() { return static_cast<T&>(*head_.next_); }
  T& back() { return static_cast<T&>(*head_.previous_); }
  // Null for the first.
  T* before(T& item) {
    Node* previous = static_cast<Node&>(item).previous_;
    return previous != &head_ ? static_cast<T*>(previous) : nullptr;
  }
  Iterator begin() { return Iterator(head_.next_); }
  Iterator end() { return Iterator(&head_); }

  void push_back(T& item) { link_before(head_, item); }

  void push_front(T& item) { link_before(*head_.next_, item); }
  // Moves all of the other's items to the front, in their order.
  void prepend(List& other) {
    if (other.empty()) return;
    Node* const first = std::exchange(other.head_.next_, &other.head_);
    Node* const last = std::exchange(other.head_.previous_, &other.head_);
    last->next_ = std::exchange(head_.next_, first);
    last->next_->previous_ = last;
    first->previous_ = &head_;
  }
  static void insert_after(T& predecessor, T& item) {
    link_before(*static_cast<Node&>(predecessor).next_, item);
  }

  T& pop_front() {
    T& item = front();
    item.Node::detach();
    return item;
  }

  // Keeps the list sorted, and equal items in order of arrival. Cheap when the item sorts last.
  template <class Less>
  void insert_sorted(T& item, Less less) {
    Node* successor = &head_;
    while (successor->previous_ != &head_ && less(item, static_cast<T&>(*successor->previous_))) {
      successor = successor->previous_;
    }
    link_before(*successor, item);
  }

 private:
  static void link_before(Node& successor, Node& node) {
    Node* predecessor = successor.previous_;
    node.next_ = &successor;
    node.previous_ = predecessor;
    predecessor->next_ = &node;
    successor.previous_ = &node;
  }

  Node head_;
};

// First in, first out, through a member of T. It owns nothing.
template <class T, T* T::* Next = &T::next>
class Fifo : Immovable {
 public:
  bool empty() const { return head_ == nullptr; }
  T& front() const { return *head_; }
  // Null if it is empty.
  T* first() const { return head_; }

  void push_back(T& item) {
    item.*Next = nullptr;
    *std::exchange(tail_, &(item.*Next)) = &item;
  }

  T& pop_front() {
    T& item = *head_;
    head_ = item.*Next;
    if (head_ == nullptr) tail_ = &head_;
    return item;
  }

 private:
  T* head_ = nullptr;
  T** tail_ = &head_;
};

}  // namespace lazyverbs
