#pragma once

#include <mutex>

#include "base/list.hpp"

namespace lazyverbs {

// Knows every connection whose memory is still there, for those who count them. Safe from any
// thread.
class Census : Immovable {
 public:
  class Member : public ListNode<> {
   public:
    void join(Census& census) {
      const std::lock_guard lock(census.mutex_);
      census.members_.push_back(*this);
      census_ = &census;
    }

   protected:
    // Call it before anything that a visitor reads is destroyed.
    void leave() {
      if (census_ == nullptr) return;
      const std::lock_guard lock(census_->mutex_);
      detach();
    }

   private:
    Census* census_ = nullptr;
  };

  template <class Visit>
  void for_each(Visit visit) {
    const std::lock_guard lock(mutex_);
    for (const Member& member : members_) visit(member);
  }

 private:
  std::mutex mutex_;
  List<Member> members_;
};

}  // namespace lazyverbs
