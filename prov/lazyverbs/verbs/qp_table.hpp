#pragma once

#include <cstdint>
#include <utility>
#include <vector>

namespace lazyverbs {

// Finds the owner of a completion by its QP number, the one field besides the id that a failed
// completion defines.
template <class Owner>
class QpTable {
 public:
  struct Entry {
    uint32_t qp_number = 0;
    Owner* owner = nullptr;
  };

  Owner* find(uint32_t qp_number) const {
    for (size_t slot = home_of(qp_number);; slot = (slot + 1) & mask_) {
      const Entry& entry = entries_[slot];
      if (entry.qp_number == qp_number || entry.owner == nullptr) [[likely]]
        return entry.owner;
    }
  }

  void insert(uint32_t qp_number, Owner& owner) {
    if (2 * (size_ + 1) > entries_.size()) {
      const auto old = std::exchange(entries_, std::vector<Entry>(2 * entries_.size()));
      mask_ = entries_.size() - 1;
      for (const Entry& entry : old) {
        if (entry.owner != nullptr) place(entry);
      }
    }
    place({qp_number, &owner});
    ++size_;
  }

  void erase(uint32_t qp_number) {
    if (find(qp_number) == nullptr) return;
    size_t slot = home_of(qp_number);
    while (entries_[slot].qp_number != qp_number) slot = (slot + 1) & mask_;
    entries_[slot] = {};
    --size_;
    // Entries further along the run may have been pushed past this slot.
    while (entries_[slot = (slot + 1) & mask_].owner != nullptr) {
      place(std::exchange(entries_[slot], {}));
    }
  }

 private:
  static constexpr size_t kInitialSlots = 16;

  // Devices number in sequence, which would make one long run.
  size_t home_of(uint32_t qp_number) const { return (qp_number * 0x9e3779b1U) >> 8 & mask_; }
  void place(Entry entry) {
    size_t slot = home_of(entry.qp_number);
    while (entries_[slot].owner != nullptr) slot = (slot + 1) & mask_;
    entries_[slot] = entry;
  }

  std::vector<Entry> entries_{kInitialSlots};
  size_t mask_ = kInitialSlots - 1;
  size_t size_ = 0;
};

}  // namespace lazyverbs
