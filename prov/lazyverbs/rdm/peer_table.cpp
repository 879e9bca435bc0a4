#include "rdm/peer_table.hpp"

namespace lazyverbs {

Peer& PeerTable::at(const Address& address) {
  if (const auto entry = by_address_.find(address); entry != by_address_.end()) return entry->peer;
  Peer& peer = by_address_.emplace(address).first->peer;
  peer.index = addresses_.find(address);
  if (by_address_.size() == sweep_at_) sweep_.arm({});
  return peer;
}

void PeerTable::forget_idle(const std::unordered_set<const Peer*>& referenced) {
  for (auto entry = by_address_.begin(); entry != by_address_.end();) {
    Peer& peer = entry->peer;
    const bool is_idle = (!peer.ep || peer.ep->is_long_idle()) && !peer.in<Watched>().attached() &&
                         peer.unexpected_bytes == 0 && !referenced.contains(&peer);
    if (is_idle && peer.index < indexed_) by_index_[peer.index] = nullptr;
    entry = is_idle ? by_address_.erase(entry) : std::next(entry);
  }
  sweep_at_ = 2 * by_address_.size() + kFewPeers;
}

Peer* PeerTable::first_use(fi_addr_t index) {
  const Address* address = addresses_.at(index);
  if (address == nullptr) {
    refuse_index(index);
    return nullptr;
  }
  if (index >= indexed_) by_index_.resize(index + 1);
  indexed_ = by_index_.size();
  if (!is_diverted_) short_ = indexed_;
  return by_index_[index] = &at(*address);
}

void PeerTable::on_inserted(fi_addr_t index, const Address& address) noexcept {
  const auto entry = by_address_.find(address);
  if (entry != by_address_.end()) entry->peer.index = index;
}

void PeerTable::on_removed(fi_addr_t index, const Address& address) noexcept {
  if (index < indexed_) by_index_[index] = nullptr;
  on_inserted(FI_ADDR_NOTAVAIL, address);
}

}  // namespace lazyverbs
