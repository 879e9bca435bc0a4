#include "protocol/peer_table.hpp"

#include <cinttypes>

#include "base/log.hpp"

namespace lazyverbs {

Peer& PeerTable::at(const Address& address) {
  const auto [entry, is_new] = by_address_.try_emplace(address);
  if (is_new) {
    entry->second.address = address;
    entry->second.index = addresses_.find(address);
  }
  return entry->second;
}

Peer* PeerTable::first_use(fi_addr_t index) {
  const Address* address = addresses_.at(index);
  if (address == nullptr) {
    LV_WARN(EP_DATA, "%#" PRIx64 " is not in the address vector; use a value from fi_av_insert",
            index);
    return nullptr;
  }
  if (index >= indexed_) by_index_.resize(index + 1);
  indexed_ = by_index_.size();
  return by_index_[index] = &at(*address);
}

void PeerTable::on_inserted(fi_addr_t index, const Address& address) noexcept {
  const auto entry = by_address_.find(address);
  if (entry != by_address_.end()) entry->second.index = index;
}

void PeerTable::on_removed(fi_addr_t index, const Address& address) noexcept {
  if (index < indexed_) by_index_[index] = nullptr;
  on_inserted(FI_ADDR_NOTAVAIL, address);
}

}  // namespace lazyverbs
