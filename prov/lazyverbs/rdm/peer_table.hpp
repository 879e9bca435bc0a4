#pragma once

#include <unordered_set>
#include <vector>

#include "rdm/address_table.hpp"
#include "rdm/peer.hpp"
#include "util/async_thread.hpp"

namespace lazyverbs {

// The peers that an endpoint has dealt with. Addresses that it never uses cost it nothing.
class PeerTable final : AddressTable::Observer, Immovable {
 public:
  // `sweep` is fired when the table has grown enough for forget_idle() to be worth its time.
  PeerTable(AddressTable& addresses, Timer& sweep) : addresses_(addresses), sweep_(sweep) {
    addresses.add_observer(*this);
  }
  ~PeerTable() { addresses_.remove_observer(*this); }

  // Null unless this index has been used before.
  Peer* used(fi_addr_t index) const { return index < indexed_ ? by_index_[index] : nullptr; }
  // The same for the short paths, which find nothing while they are diverted.
  Peer* known(fi_addr_t index) const { return index < short_ ? by_index_[index] : nullptr; }
  bool is_diverted() const { return is_diverted_; }
  void divert_short_paths(bool diverted) {
    is_diverted_ = diverted;
    short_ = diverted ? 0 : indexed_;
  }
  // Null, and logged, if the index is not in the address vector.
  Peer* at(fi_addr_t index) {
    Peer* peer = used(index);
    return peer != nullptr ? peer : first_use(index);
  }
  Peer& at(const Address& address);

  // Drops the peers that have no Ep or a dormant one, unless they are among `referenced`.
  void forget_idle(const std::unordered_set<const Peer*>& referenced);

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

  Peer* first_use(fi_addr_t index);
  void on_inserted(fi_addr_t index, const Address& address) noexcept override;
  void on_removed(fi_addr_t index, const Address& address) noexcept override;

  size_t short_ = 0;
  size_t indexed_ = 0;
  std::vector<Peer*> by_index_;
  bool is_diverted_ = false;
  AddressTable& addresses_;
  Timer& sweep_;
  size_t sweep_at_ = kFewPeers;
  std::unordered_set<Entry, ByAddress, ByAddress> by_address_;
};

}  // namespace lazyverbs
