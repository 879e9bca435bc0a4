#pragma once

#include <rdma/fabric.h>

#include <cstdint>
#include <deque>
#include <vector>

#include "util/address.hpp"
#include "util/immovable.hpp"

namespace lazyverbs {

// Logs, and gives the error for an index that is not in use.
int refuse_index(fi_addr_t index);

// An address vector: indices to addresses and back. Maps and tables are the same thing here.
class AddressTable : Immovable {
 public:
  class Observer {
   public:
    virtual void on_inserted(fi_addr_t index, const Address& address) noexcept = 0;
    virtual void on_removed(fi_addr_t index, const Address& address) noexcept = 0;

   protected:
    ~Observer() = default;
  };

  // A new address takes the lowest free index. One that is present keeps its index, and must be
  // removed once more.
  fi_addr_t insert(const Address& address);
  // False if the index is not in use.
  bool remove(fi_addr_t index);

  const Address* at(fi_addr_t index) const {
    return index < entries_.size() && entries_[index].uses != 0 ? &entries_[index].address
                                                                : nullptr;
  }
  // FI_ADDR_NOTAVAIL if it is absent.
  fi_addr_t find(const Address& address) const;

  void add_observer(Observer& observer) { observers_.push_back(&observer); }
  void remove_observer(Observer& observer) { std::erase(observers_, &observer); }

 private:
  static constexpr uint32_t kEmpty = UINT32_MAX;

  struct Entry {
    Address address;
    uint32_t uses;
  };

  size_t slot_of(const Address& address) const;
  void grow_slots();

  // Not a vector, which may be half empty.
  std::deque<Entry> entries_;
  // Open addressing, at most half full: four bytes a slot keep a large job's table small.
  std::vector<uint32_t> slots_;
  // A heap with the lowest first.
  std::vector<uint32_t> free_indices_;
  std::vector<Observer*> observers_;
};

}  // namespace lazyverbs
