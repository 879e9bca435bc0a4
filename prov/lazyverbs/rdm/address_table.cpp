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

void AddressTable::Observer::note_missed(const Address& address) {
  missed_[bit_of(address) / 64] |= uint64_t{1} << bit_of(address) % 64;
}

bool AddressTable::Observer::has_missed(const Address& address) const {
  return (missed_[bit_of(address) / 64] >> bit_of(address) % 64 & 1) != 0;
}

void AddressTable::Observer::keep_missed(const Missed& kept) {
  for (size_t word = 0; word < missed_.size(); ++word)
    missed_[word] &= (kept >> 64 * word & Missed(UINT64_MAX)).to_ullong();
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

std::optional<Address> AddressTable::at(fi_addr_t index) const {
  const std::lock_guard guard(mutex_);
  if (index >= entries_.size() || entries_[index].uses == 0) return std::nullopt;
  return entries_[index].address;
}

fi_addr_t AddressTable::find(const Address& address, Observer& observer) const {
  const std::lock_guard guard(mutex_);
  const uint32_t index = slots_.empty() ? kEmpty : slots_[slot_of(address)];
  if (index != kEmpty) return index;
  observer.note_missed(address);
  return FI_ADDR_NOTAVAIL;
}

std::optional<NameHint> AddressTable::hint_for(const Address& address) const {
  const std::lock_guard guard(mutex_);
  const auto found = hints_.find(address);
  return found != hints_.end() ? std::optional(found->second) : std::nullopt;
}

fi_addr_t AddressTable::insert(const Address& address, const std::optional<NameHint>& hint) {
  std::unique_lock lock(mutex_);
  if (hint) hints_.insert_or_assign(address, *hint);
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
  const fi_addr_t index = slot;
  lock.unlock();
  observers_.visit_if(
      [&](const Observer& observer, Observers::Mask) { return observer.has_missed(address); },
      [&](Observer& observer) { observer.on_inserted(index, address); });
  return index;
}

bool AddressTable::remove(fi_addr_t index) {
  std::unique_lock lock(mutex_);
  if (index >= entries_.size() || entries_[index].uses == 0) return false;
  Entry& entry = entries_[index];
  if (entry.uses == 1) {
    free_indices_.push_back(static_cast<uint32_t>(index));
    std::ranges::push_heap(free_indices_, std::greater());
  }
  if (--entry.uses != 0) return true;

  const Address address = entry.address;
  free_slot(slot_of(address));
  hints_.erase(address);
  lock.unlock();
  observers_.visit_all([&](Observer& observer) { observer.on_removed(index, address); });
  return true;
}

void AddressTable::free_slot(size_t slot) {
  slots_[slot] = kEmpty;
  // Entries further along the run may have been pushed past this slot.
  while (slots_[slot = (slot + 1) & (slots_.size() - 1)] != kEmpty) {
    const uint32_t moved = std::exchange(slots_[slot], kEmpty);
    slots_[slot_of(entries_[moved].address)] = moved;
  }
}

}  // namespace lazyverbs
