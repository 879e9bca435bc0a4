#pragma once

#include <mutex>

#include "util/list.hpp"

namespace lazyverbs {

// Knows every connection whose memory is still there, for those who count them. Safe from any
// thread.
class ConnectionList : Immovable {
 public:
  class Member : public ListNode<> {
   public:
    void join(ConnectionList& list) {
      const std::lock_guard guard(list.mutex_);
      list.members_.push_back(*this);
      list_ = &list;
    }

   protected:
    // Call it before anything that a visitor reads is destroyed.
    void leave() {
      if (list_ == nullptr) return;
      const std::lock_guard guard(list_->mutex_);
      detach();
    }

   private:
    ConnectionList* list_ = nullptr;
  };

  template <class Visit>
  void for_each(Visit visit) {
    const std::lock_guard guard(mutex_);
    for (const Member& member : members_) visit(member);
  }

 private:
  std::mutex mutex_;
  List<Member> members_;
};

}  // namespace lazyverbs
