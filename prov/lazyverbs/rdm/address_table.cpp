#include "rdm/address_table.hpp"

#include <algorithm>
#include <cinttypes>
#include <functional>
#include <utility>

#include "util/log.hpp"

namespace lazyverbs {

int refuse_index(fi_addr_t index) {
  LV_WARN(AV, "%#" PRIx64 " is not in the address vector; use a value from fi_av_insert", index);
  return -FI_EINVAL;
}

// The slot that holds the address, or the empty one where it would go.
size_t AddressTable::slot_of(const Address& address) const {
  const size_t mask = slots_.size() - 1;
  size_t slot = address.hash() & mask;
  while (slots_[slot] != kEmpty && entries_[slots_[slot]].address != address) {
    slot = (slot + 1) & mask;
  }
  return slot;
}

void AddressTable::grow_slots() {
  slots_ = std::vector<uint32_t>(std::max<size_t>(2 * slots_.size(), 16), kEmpty);
  for (uint32_t index = 0; index < entries_.size(); ++index) {
    if (entries_[index].uses != 0) slots_[slot_of(entries_[index].address)] = index;
  }
}

fi_addr_t AddressTable::find(const Address& address) const {
  const uint32_t index = slots_.empty() ? kEmpty : slots_[slot_of(address)];
  return index != kEmpty ? index : FI_ADDR_NOTAVAIL;
}

fi_addr_t AddressTable::insert(const Address& address) {
  if (2 * (entries_.size() + 1) > slots_.size()) grow_slots();
  uint32_t& slot = slots_[slot_of(address)];
  if (slot != kEmpty) {
    ++entries_[slot].uses;
    return slot;
  }
  if (free_indices_.empty()) {
    entries_.push_back({address, 1});
    slot = static_cast<uint32_t>(entries_.size() - 1);
  } else {
    std::ranges::pop_heap(free_indices_, std::greater());
    slot = free_indices_.back();
    free_indices_.pop_back();
    entries_[slot] = {address, 1};
  }
  for (Observer* observer : observers_) observer->on_inserted(slot, address);
  return slot;
}

bool AddressTable::remove(fi_addr_t index) {
  if (at(index) == nullptr) return false;
  Entry& entry = entries_[index];
  if (entry.uses == 1) {
    free_indices_.push_back(static_cast<uint32_t>(index));
    std::ranges::push_heap(free_indices_, std::greater());
  }
  if (--entry.uses != 0) return true;

  size_t slot = slot_of(entry.address);
  slots_[slot] = kEmpty;
  // Entries further along the run may have been pushed past this slot.
  while (slots_[slot = (slot + 1) & (slots_.size() - 1)] != kEmpty) {
    const uint32_t moved = std::exchange(slots_[slot], kEmpty);
    slots_[slot_of(entries_[moved].address)] = moved;
  }
  for (Observer* observer : observers_) observer->on_removed(index, entry.address);
  return true;
}

}  // namespace lazyverbs
