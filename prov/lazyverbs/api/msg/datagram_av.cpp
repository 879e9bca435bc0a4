#include "api/msg/datagram_av.hpp"

#include <arpa/inet.h>

#include <cstdio>

namespace lazyverbs {

using msg::DatagramName;

DatagramAv::~DatagramAv() {
  const BiasedLock::Guard guard(domain().lock());
  handles_.reset();
}

DatagramAv::Peer* DatagramAv::at(fi_addr_t index) {
  if (index >= peers_.size()) return nullptr;
  std::optional<Peer>& peer = peers_[index];
  return peer ? &*peer : nullptr;
}

int DatagramAv::make_handle(const PdRef& pd, const msg::DatagramSource& source, Peer& peer) {
  if (peer.handle != nullptr && peer.gid_index == source.gid_index &&
      peer.traffic_class == source.traffic_class)
    return 0;
  auto handle = handles_->to(pd, source, peer.name);
  if (handle) peer = {peer.name, *handle, source.gid_index, source.traffic_class};
  return handle.error();
}

fi_addr_t DatagramAv::insert_one(const void* address) {
  const DatagramName name = DatagramName::parse(address, address_size()).value_or(DatagramName());
  constexpr uint32_t kQpNumbers = 1U << 24;
  if (name.service_address().is_wildcard() || name.qp_number >= kQpNumbers ||
      (!name.is_resolved() && name.service == 0)) {
    return FI_ADDR_NOTAVAIL;
  }
  if (free_indices_.empty()) {
    peers_.emplace_back(Peer{name});
    return peers_.size() - 1;
  }
  const fi_addr_t index = free_indices_.top();
  free_indices_.pop();
  peers_[index] = Peer{name};
  return index;
}

fi_addr_t DatagramAv::insert_service(const Address& address) {
  const DatagramName name = DatagramName::of_service(domain().peer_address(address));
  return insert_one(&name);
}

bool DatagramAv::remove_one(fi_addr_t index) {
  if (at(index) == nullptr) return false;
  free_indices_.push(index);
  peers_[index].reset();
  return true;
}

bool DatagramAv::copy_one(fi_addr_t index, void* buffer, size_t* room) const {
  const std::optional<Peer> peer = index < peers_.size() ? peers_[index] : std::nullopt;
  if (peer) copy_out(&peer->name, address_size(), buffer, room);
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
