#include "util/address.hpp"

#include <arpa/inet.h>

#include <algorithm>
#include <cstdio>
#include <cstring>

namespace lazyverbs {

std::optional<Address> Address::parse(const void* socket_address, size_t size) {
  SocketAddress raw{};
  if (socket_address == nullptr || size < sizeof raw.v4) return std::nullopt;
  std::memcpy(&raw, socket_address, sizeof raw.v4);
  Address address;
  address.family_ = static_cast<uint8_t>(raw.any.sa_family);
  if (raw.any.sa_family == AF_INET) {
    address.port_ = ntohs(raw.v4.sin_port);
    std::memcpy(address.ip_.data(), &raw.v4.sin_addr, sizeof raw.v4.sin_addr);
    return address;
  }
  if (raw.any.sa_family != AF_INET6 || size < sizeof raw.v6) return std::nullopt;
  std::memcpy(&raw, socket_address, sizeof raw.v6);
  address.port_ = ntohs(raw.v6.sin6_port);
  address.scope_ = raw.v6.sin6_scope_id;
  std::memcpy(address.ip_.data(), &raw.v6.sin6_addr, sizeof raw.v6.sin6_addr);
  return address;
}

Address Address::loopback(int family) {
  Address address = wildcard(family);
  address.ip_ = family == AF_INET ? Ip{IN_LOOPBACKNET, 0, 0, 1}
                                  : Ip{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1};
  return address;
}

bool Address::is_loopback() const {
  return family_ == AF_INET ? ip_[0] == IN_LOOPBACKNET : ip_ == loopback(AF_INET6).ip_;
}

Address Address::with_port(uint16_t port) const {
  Address result = *this;
  result.port_ = port;
  return result;
}

std::optional<Address> Address::plus(size_t count) const {
  Address result = *this;
  for (size_t byte = family_ == AF_INET6 ? 16 : 4; byte-- != 0;) {
    const size_t sum = result.ip_[byte] + (count & 0xff);
    result.ip_[byte] = static_cast<uint8_t>(sum);
    count = (count >> 8) + (sum >> 8);
  }
  return count == 0 ? std::optional(result) : std::nullopt;
}

Address Address::with_scope(uint32_t scope) const {
  Address result = *this;
  if (is_link_local()) result.scope_ = scope;
  return result;
}

Address Address::network(unsigned prefix_bits) const {
  Address result = with_port(0);
  result.scope_ = 0;
  for (uint8_t& byte : result.ip_) {
    const unsigned kept = std::min(prefix_bits, 8U);
    byte &= static_cast<uint8_t>(0xff00U >> kept);
    prefix_bits -= kept;
  }
  return result;
}

Address Address::seen_from(const Address& local) const {
  return local.scope_ != 0 ? with_scope(local.scope_) : *this;
}

Address::Ip Address::as_ipv6() const {
  if (family_ != AF_INET) return ip_;
  return {0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff, ip_[0], ip_[1], ip_[2], ip_[3]};
}

Address Address::from_ipv6(const Ip& ip) {
  Address address;
  address.family_ = AF_INET;
  address.ip_ = {ip[12], ip[13], ip[14], ip[15]};
  if (address.as_ipv6() == ip) return address;
  address.family_ = AF_INET6;
  address.ip_ = ip;
  return address;
}

SocketAddress Address::socket_address() const {
  SocketAddress raw;
  std::memset(&raw, 0, sizeof raw);
  if (family_ == AF_INET6) {
    raw.v6.sin6_family = AF_INET6;
    raw.v6.sin6_port = htons(port_);
    raw.v6.sin6_scope_id = scope_;
    std::memcpy(&raw.v6.sin6_addr, ip_.data(), sizeof raw.v6.sin6_addr);
  } else {
    raw.v4.sin_family = family_;
    raw.v4.sin_port = htons(port_);
    std::memcpy(&raw.v4.sin_addr, ip_.data(), sizeof raw.v4.sin_addr);
  }
  return raw;
}

AddressText Address::host_text() const {
  AddressText text{{"none"}};
  inet_ntop(family_, ip_.data(), text.characters.data(), INET6_ADDRSTRLEN);
  return text;
}

AddressText Address::text() const {
  AddressText text;
  const auto size = static_cast<size_t>(
      std::snprintf(text.characters.data(), text.characters.size(),
                    family_ == AF_INET6 ? "[%.46s]:%u" : "%.46s:%u", host_text().c_str(), port_));
  if (context_ != 0)
    std::snprintf(text.characters.data() + size, text.characters.size() - size, "#%u", context_);
  return text;
}

size_t Address::hash() const {
  std::array<uint64_t, 2> words{};
  std::memcpy(words.data(), ip_.data(), sizeof words);
  uint64_t state = 0;
  for (const uint64_t word : {words[0], words[1], uint64_t{context_} << 16 | port_}) {
    state = (state ^ word) * 0x9e3779b97f4a7c15;
    state ^= state >> 32;
  }
  return state;
}

}  // namespace lazyverbs
