#pragma once

#include <algorithm>
#include <memory>
#include <mutex>
#include <vector>

#include "util/biased_lock.hpp"

namespace lazyverbs {

// The workers' parts that a shared object must sometimes reach, each under its own worker's lock.
template <class T>
class Roster : Immovable {
 public:
  // Has a bit for each member. Members may share one.
  using Mask = uint64_t;

  // It begins and ends under the object's lock.
  class Member : Immovable {
   public:
    Member(Roster& roster, T& object, std::shared_ptr<BiasedLock> lock) : roster_(roster) {
      const std::lock_guard guard(roster.mutex_);
      std::vector<Slot>& slots = roster.slots_;
      index_ =
          static_cast<size_t>(std::ranges::find(slots, nullptr, &Slot::object) - slots.begin());
      if (index_ == slots.size()) slots.emplace_back();
      slots[index_] = {&object, std::move(lock)};
    }
    ~Member() {
      const std::lock_guard guard(roster_.mutex_);
      roster_.slots_[index_] = {};
    }

    Mask bit() const { return bit_of(index_); }

   private:
    Roster& roster_;
    size_t index_;
  };

  // The caller holds no worker's lock. `is_chosen` gets a member and its bit without that lock.
  template <class Question, class Visit>
  void visit_if(Question is_chosen, Visit visit) {
    for (size_t index = 0;; ++index) {
      std::unique_lock listing(mutex_);
      while (index < slots_.size() && (slots_[index].object == nullptr ||
                                       !is_chosen(*slots_[index].object, bit_of(index)))) {
        ++index;
      }
      if (index >= slots_.size()) return;
      const Slot chosen = slots_[index];
      listing.unlock();
      const BiasedLock::Guard guard(*chosen.lock);
      listing.lock();
      if (slots_[index] != chosen) continue;
      listing.unlock();
      visit(*chosen.object);
    }
  }
  template <class Visit>
  void visit(Mask chosen, Visit visit) {
    visit_if([chosen](const T& /*object*/, Mask bit) { return (chosen & bit) != 0; }, visit);
  }
  template <class Visit>
  void visit_all(Visit each) {
    visit(~Mask{0}, each);
  }

 private:
  struct Slot {
    T* object = nullptr;
    std::shared_ptr<BiasedLock> lock;

    bool operator==(const Slot&) const = default;
  };

  static Mask bit_of(size_t index) { return Mask{1} << index % 64; }

  std::mutex mutex_;
  std::vector<Slot> slots_;
};

}  // namespace lazyverbs
