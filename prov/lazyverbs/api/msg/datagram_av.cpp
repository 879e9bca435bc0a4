#include "api/msg/datagram_av.hpp"

#include <arpa/inet.h>

#include <cstdio>

namespace lazyverbs {

using msg::DatagramName;

std::optional<DatagramName> DatagramAv::at(fi_addr_t index) const {
  const BiasedLock::Guard guard(lock());
  return entry_at(index);
}

void DatagramAv::resolve(fi_addr_t index, const Address& service, const DatagramName& name) {
  const BiasedLock::Guard guard(lock());
  const std::optional<DatagramName> now = entry_at(index);
  if (now && !now->is_resolved() && now->service_address() == service) peers_[index] = name;
}

Result<ibv_ah*> DatagramAv::handle_to(const PdRef& pd, const msg::DatagramSource& source,
                                      const DatagramName& peer) {
  const BiasedLock::Guard guard(lock());
  return handles_.to(pd, source, peer);
}

fi_addr_t DatagramAv::insert_one(const void* address) {
  const DatagramName name = DatagramName::parse(address, address_size()).value_or(DatagramName());
  constexpr uint32_t kQpNumbers = 1U << 24;
  if (name.service_address().is_wildcard() || name.qp_number >= kQpNumbers ||
      (!name.is_resolved() && name.service == 0)) {
    return FI_ADDR_NOTAVAIL;
  }
  if (free_indices_.empty()) {
    peers_.emplace_back(name);
    return peers_.size() - 1;
  }
  const fi_addr_t index = free_indices_.top();
  free_indices_.pop();
  peers_[index] = name;
  return index;
}

fi_addr_t DatagramAv::insert_service(const Address& address) {
  const DatagramName name = DatagramName::of_service(domain().peer_address(address));
  return insert_one(&name);
}

bool DatagramAv::remove_one(fi_addr_t index) {
  if (!entry_at(index)) return false;
  free_indices_.push(index);
  peers_[index].reset();
  ++removals_;
  return true;
}

bool DatagramAv::copy_one(fi_addr_t index, void* buffer, size_t* room) const {
  const std::optional<DatagramName> peer = entry_at(index);
  if (peer) copy_out(&*peer, address_size(), buffer, room);
  return peer.has_value();
}

std::string DatagramAv::text_of(const void* address) const {
  const DatagramName name = DatagramName::parse(address, address_size()).value_or(DatagramName());
  std::array<char, INET6_ADDRSTRLEN> gid{};
  inet_ntop(AF_INET6, name.gid.data(), gid.data(), gid.size());
  std::array<char, 128> text{};
  std::snprintf(text.data(), text.size(), "fi_addr_ib_ud://%s:%x/%x/%x/%x", gid.data(),
                name.qp_number, name.lid, name.partition_key, name.service_level);
  return text.data();
}

}  // namespace lazyverbs
