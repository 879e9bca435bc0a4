#pragma once

#include <unordered_set>
#include <vector>

#include "rdm/address_table.hpp"
#include "rdm/peer.hpp"
#include "util/async_thread.hpp"

namespace lazyverbs {

// The peers that a worker has dealt with. Addresses that it never uses cost it nothing.
class PeerTable final : AddressTable::Observer, Immovable {
 public:
  // `sweep` is fired when the table has grown enough for forget_idle() to be worth its time.
  PeerTable(AddressTable& addresses, std::shared_ptr<BiasedLock> lock, Timer& sweep);

  // Null unless this index has been used before.
  Peer* used(fi_addr_t index) const {
    return index < indexed_ ? by_index_[index] : with_context(index, by_context_.size());
  }
  // The same for the short paths, which find nothing while they are diverted.
  [[gnu::always_inline]] Peer* known(fi_addr_t index) const {
    if (index < short_) [[likely]]
      return by_index_[index];
    return with_context(index, short_contexts_);
  }
  // For a receive, which names an endpoint and no context.
  Peer* known_source(fi_addr_t index) const { return index < short_ ? by_index_[index] : nullptr; }
  fi_addr_t without_context(fi_addr_t index) const { return index & index_mask_; }
  bool is_diverted() const { return is_diverted_; }
  void divert_short_paths(bool diverted) {
    is_diverted_ = diverted;
    short_ = diverted ? 0 : indexed_;
    short_contexts_ = diverted ? 0 : by_context_.size();
  }
  // Null, and logged, if the index is not in the address vector.
  Peer* at(fi_addr_t index) {
    Peer* peer = used(index);
    return peer != nullptr ? peer : first_use(index);
  }
  Peer& at(const Address& address);
  const AddressTable& addresses() const { return addresses_; }

  // Drops the peers that have no Ep or a dormant one, unless they are among `referenced`.
  void forget_idle(std::unordered_set<const Peer*> referenced);

  size_t size() const { return by_address_.size(); }
  template <class Visit>
  void for_each(Visit visit) {
    for (const Entry& entry : by_address_) visit(entry.peer);
  }

 private:
  static constexpr size_t kFewPeers = 64;

  // A set of these needs no second copy of each address, as a map would.
  struct Entry {
    explicit Entry(const Address& address) { peer.address = address; }
    operator const Address&() const { return peer.address; }
    mutable Peer peer;
  };
  struct ByAddress {
    using is_transparent = void;  // NOLINT(readability-identifier-naming)
    size_t operator()(const Address& address) const noexcept { return address.hash(); }
    bool operator()(const Address& a, const Address& b) const { return a == b; }
  };

  [[gnu::always_inline]] Peer* with_context(fi_addr_t index, size_t contexts) const {
    if (index >> context_shift_ >= contexts) return nullptr;
    const std::vector<Peer*>& peers = by_context_[index >> context_shift_];
    return without_context(index) < peers.size() ? peers[without_context(index)] : nullptr;
  }
  Peer* first_use(fi_addr_t given);
  void unlist(fi_addr_t index, size_t context) noexcept;
  void on_inserted(fi_addr_t index, const Address& address) noexcept override;
  void on_removed(fi_addr_t index, const Address& address) noexcept override;

  size_t short_ = 0;
  size_t indexed_ = 0;
  std::vector<Peer*> by_index_;
  bool is_diverted_ = false;
  // The same for addresses from fi_rx_addr. The first is empty, since by_index_ serves for it.
  size_t short_contexts_ = 0;
  std::vector<std::vector<Peer*>> by_context_;
  const unsigned context_shift_;
  const fi_addr_t index_mask_;
  AddressTable& addresses_;
  Timer& sweep_;
  size_t sweep_at_ = kFewPeers;
  std::unordered_set<Entry, ByAddress, ByAddress> by_address_;
  const AddressTable::Observers::Member observing_;
};

}  // namespace lazyverbs
