#pragma once

#include <rdma/fabric.h>

#include <atomic>
#include <bitset>
#include <cstdint>
#include <deque>
#include <optional>
#include <unordered_map>
#include <vector>

#include "util/address.hpp"
#include "util/name_hint.hpp"
#include "util/roster.hpp"

namespace lazyverbs {

// Logs, and gives the error for an index that is not in use.
int refuse_index(fi_addr_t index);

// An address vector: indices to addresses and back. Maps and tables are the same thing here.
//
// Workers keep what they have looked up, and hear of the changes that concern them. So insert() and
// remove() must come one at a time, and under no worker's lock. The rest is safe from any thread.
class AddressTable : Immovable {
 public:
  class Observer {
   public:
    // Both are called under its lock. It hears of an insertion only if it has missed the address.
    virtual void on_inserted(fi_addr_t index, const Address& address) noexcept = 0;
    virtual void on_removed(fi_addr_t index, const Address& address) noexcept = 0;

   protected:
    // A bit for each address that it has missed. Addresses may share one.
    using Missed = std::bitset<1024>;

    ~Observer() = default;

    static size_t bit_of(const Address& address) { return address.hash() % Missed().size(); }
    void note_missed(const Address& address);
    // Forgets the others.
    void keep_missed(const Missed& kept);

   private:
    friend class AddressTable;

    bool has_missed(const Address& address) const;

    std::array<std::atomic<uint64_t>, Missed().size() / 64> missed_{};
  };
  using Observers = Roster<Observer>;

  // So many high bits of an fi_addr_t name a receive context.
  explicit AddressTable(unsigned context_bits = 0) : context_bits_(context_bits) {}

  unsigned context_bits() const { return context_bits_; }
  Observers& observers() { return observers_; }

  // A new address takes the lowest free index. One that is present keeps its index, and must be
  // removed once more.
  fi_addr_t insert(const Address& address, const std::optional<NameHint>& hint = {});
  // False if the index is not in use.
  bool remove(fi_addr_t index);

  std::optional<Address> at(fi_addr_t index) const;
  // The latest that came with this address.
  std::optional<NameHint> hint_for(const Address& address) const;
  // FI_ADDR_NOTAVAIL if it is absent, and the observer then hears of its insertion.
  fi_addr_t find(const Address& address, Observer& observer) const;

 private:
  static constexpr uint32_t kEmpty = UINT32_MAX;

  struct Entry {
    Address address;
    uint32_t uses;
  };

  size_t slot_of(const Address& address) const;
  void grow_slots();
  void free_slot(size_t slot);

  const unsigned context_bits_;
  Observers observers_;
  mutable std::mutex mutex_;

  // Not a vector, which may be half empty.
  std::deque<Entry> entries_;
  // Open addressing, at most half full: four bytes a slot keep a large job's table small.
  std::vector<uint32_t> slots_;
  // A heap with the lowest first.
  std::vector<uint32_t> free_indices_;
  // Apart from the entries, which most jobs then need no room in.
  struct HashOfAddress {
    size_t operator()(const Address& address) const noexcept { return address.hash(); }
  };
  std::unordered_map<Address, NameHint, HashOfAddress> hints_;
};

}  // namespace lazyverbs
