#pragma once

#include "api/av.hpp"
#include "rdm/address_table.hpp"

namespace lazyverbs {

// The address vector of RDM endpoints.
class SocketAv final : public Av {
 public:
  SocketAv(Domain& domain, const fi_av_attr& attributes, void* context)
      : Av(domain, attributes, context), table_(static_cast<unsigned>(attributes.rx_ctx_bits)) {}

  AddressTable& table() { return table_; }

 private:
  size_t address_size() const override { return Address::socket_size(domain().family()); }

  fi_addr_t insert_one(const void* address) override {
    const Address given = Address::parse(address, address_size()).value_or(Address());
    return insert_name(given, given.is_set() ? hint_in(address, given) : std::nullopt);
  }

  fi_addr_t insert_service(const Address& given) override {
    return insert_name(given, std::nullopt);
  }

  fi_addr_t insert_name(const Address& given, const std::optional<NameHint>& hint) {
    const Address address = domain().peer_address(given);
    const bool usable = address.family() == domain().family() && !address.is_wildcard();
    return usable ? table_.insert(address, hint) : FI_ADDR_NOTAVAIL;
  }

  bool remove_one(fi_addr_t index) override { return table_.remove(index); }

  bool copy_one(fi_addr_t index, void* buffer, size_t* room) const override {
    const std::optional<Address> address = table_.at(index & UINT64_MAX >> table_.context_bits());
    if (!address) return false;
    const std::optional<NameHint> hint = table_.hint_for(*address);
    const SocketAddress raw = hint ? name_with_hint(*address, *hint) : address->socket_address();
    copy_out(&raw, address_size(), buffer, room);
    return true;
  }

  std::string text_of(const void* raw) const override {
    const Address address = Address::parse(raw, address_size()).value_or(Address());
    return std::string(address.family() == AF_INET6 ? "fi_sockaddr_in6://" : "fi_sockaddr_in://") +
           address.text().c_str();
  }

  AddressTable table_;
};

}  // namespace lazyverbs
