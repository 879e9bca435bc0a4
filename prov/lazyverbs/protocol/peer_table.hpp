#pragma once

#include <unordered_map>
#include <vector>

#include "protocol/address_table.hpp"
#include "protocol/peer.hpp"

namespace lazyverbs {

// The peers that an endpoint has dealt with. Addresses that it never uses cost it nothing.
class PeerTable final : AddressTable::Observer, Immovable {
 public:
  explicit PeerTable(AddressTable& addresses) : addresses_(addresses) {
    addresses.add_observer(*this);
  }
  ~PeerTable() { addresses_.remove_observer(*this); }

  // Null unless this index has been used before.
  Peer* known(fi_addr_t index) const { return index < indexed_ ? by_index_[index] : nullptr; }
  // Null, and logged, if the index is not in the address vector.
  Peer* at(fi_addr_t index) {
    Peer* peer = known(index);
    return peer != nullptr ? peer : first_use(index);
  }
  Peer& at(const Address& address);

  size_t size() const { return by_address_.size(); }
  template <class Visit>
  void for_each(Visit visit) {
    for (auto& entry : by_address_) visit(entry.second);
  }

 private:
  Peer* first_use(fi_addr_t index);
  void on_inserted(fi_addr_t index, const Address& address) noexcept override;
  void on_removed(fi_addr_t index, const Address& address) noexcept override;

  size_t indexed_ = 0;
  std::vector<Peer*> by_index_;
  AddressTable& addresses_;
  std::unordered_map<Address, Peer, AddressHash> by_address_;
};

}  // namespace lazyverbs
