#include "rdm/peer_table.hpp"

#include <cinttypes>

#include "transport/listener.hpp"

namespace lazyverbs {

PeerTable::PeerTable(AddressTable& addresses, std::shared_ptr<BiasedLock> lock, Timer& sweep)
    : context_shift_(64 - std::max(addresses.context_bits(), 1U)),
      index_mask_(UINT64_MAX >> addresses.context_bits()),
      addresses_(addresses),
      sweep_(sweep),
      observing_(addresses.observers(), *this, std::move(lock)) {}

Peer& PeerTable::at(const Address& address) {
  if (const auto entry = by_address_.find(address); entry != by_address_.end()) return entry->peer;
  Peer* source = address.context() != 0 ? &at(address.with_context(0)) : nullptr;
  Peer& peer = by_address_.emplace(address).first->peer;
  if (source != nullptr) {
    peer.source = source;
  } else {
    peer.short_index = static_cast<int32_t>(addresses_.find(address, *this));
  }
  if (by_address_.size() == sweep_at_) sweep_.arm({});
  return peer;
}

void PeerTable::forget_idle(std::unordered_set<const Peer*> referenced) {
  const auto is_idle = [&](Peer& peer) {
    return (!peer.ep || peer.ep->is_long_idle()) && !peer.in<Watched>().attached() &&
           peer.unexpected_bytes == 0 && !referenced.contains(&peer);
  };
  const auto forget_if = [&](auto is_chosen) {
    std::erase_if(by_address_, [&](const Entry& entry) {
      if (!is_chosen(entry.peer) || !is_idle(entry.peer)) return false;
      unlist(entry.peer.index(), entry.peer.address.context());
      return true;
    });
  };
  forget_if([](const Peer& peer) { return peer.source != &peer; });
  for_each([&](const Peer& peer) {
    if (peer.source != &peer) referenced.insert(peer.source);
  });
  forget_if([](const Peer& peer) { return peer.source == &peer; });

  Missed missed;
  for_each([&](const Peer& peer) {
    if (peer.index() == FI_ADDR_NOTAVAIL) missed.set(bit_of(peer.source->address));
  });
  keep_missed(missed);
  sweep_at_ = 2 * by_address_.size() + kFewPeers;
}

Peer* PeerTable::first_use(fi_addr_t given) {
  const fi_addr_t index = without_context(given);
  const size_t context = index != given ? given >> context_shift_ : 0;
  const std::optional<Address> address = addresses_.at(index);
  if (!address) {
    refuse_index(given);
    return nullptr;
  }
  if (context >= kMaxContexts) {
    LV_WARN(AV, "%#" PRIx64 " names the context %zu; give fi_rx_addr one below %zu", given, context,
            kMaxContexts);
    return nullptr;
  }
  if (context != 0 && context >= by_context_.size()) by_context_.resize(context + 1);
  std::vector<Peer*>& peers = context != 0 ? by_context_[context] : by_index_;
  if (index >= peers.size()) peers.resize(index + 1);
  indexed_ = by_index_.size();
  divert_short_paths(is_diverted_);
  peers[index] = &at(address->with_context(static_cast<uint8_t>(context)));
  // The insertion may not have reached us yet.
  peers[index]->source->short_index = static_cast<int32_t>(index);
  return peers[index];
}

void PeerTable::unlist(fi_addr_t index, size_t context) noexcept {
  if (context != 0 && context >= by_context_.size()) return;
  std::vector<Peer*>& peers = context != 0 ? by_context_[context] : by_index_;
  if (index < peers.size()) peers[index] = nullptr;
}

void PeerTable::on_inserted(fi_addr_t index, const Address& address) noexcept {
  const auto entry = by_address_.find(address);
  if (entry != by_address_.end()) entry->peer.short_index = static_cast<int32_t>(index);
}

void PeerTable::on_removed(fi_addr_t index, const Address& address) noexcept {
  for (size_t context = 0; context <= by_context_.size(); ++context) unlist(index, context);
  const auto entry = by_address_.find(address);
  if (entry == by_address_.end()) return;
  entry->peer.short_index = -1;
  note_missed(address);
}

}  // namespace lazyverbs
