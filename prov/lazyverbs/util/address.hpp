#pragma once

#include <netinet/in.h>
#include <sys/socket.h>

#include <array>
#include <compare>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <tuple>

namespace lazyverbs {

union SocketAddress {
  sockaddr any;
  sockaddr_in v4;
  sockaddr_in6 v6;
};

// Needs no allocation, so that logging an address cannot fail.
struct AddressText {
  std::array<char, 64> characters{};
  const char* c_str() const { return characters.data(); }
};

// An IPv4 or IPv6 address with a port, and one of the contexts of the endpoint that listens there.
class Address {
 public:
  using Ip = std::array<uint8_t, 16>;

  Address() = default;
  // Nothing if the bytes are too few, or of another family. They need no alignment.
  static std::optional<Address> parse(const void* socket_address, size_t size = SIZE_MAX);
  static Address wildcard(int family) {
    Address address;
    address.family_ = static_cast<uint8_t>(family);
    return address;
  }
  static Address loopback(int family);
  static size_t socket_size(int family) {
    return family == AF_INET6 ? sizeof(sockaddr_in6) : sizeof(sockaddr_in);
  }

  bool is_set() const { return family_ != AF_UNSPEC; }
  int family() const { return family_; }
  uint16_t port() const { return port_; }
  // Zero unless the endpoint is scalable. No socket address has it.
  uint8_t context() const { return context_; }
  Address with_context(uint8_t context) const {
    Address result = *this;
    result.context_ = context;
    return result;
  }
  bool is_wildcard() const { return ip_ == Ip{}; }
  bool is_loopback() const;
  bool is_link_local() const { return family_ == AF_INET6 && ip_[0] == 0xfe && ip_[1] >> 6 == 2; }
  // The interface index of a link-local address that names one, and else zero.
  uint32_t scope() const { return is_link_local() ? scope_ : 0; }
  bool same_host(const Address& other) const {
    return family_ == other.family_ && ip_ == other.ip_;
  }

  Address with_port(uint16_t port) const;
  // The address so many further on, as a number. Nothing past the last.
  std::optional<Address> plus(size_t count) const;
  // It changes only a link-local address.
  Address with_scope(uint32_t scope) const;
  // The first `prefix_bits` of the address, without the port: 0 gives the wildcard.
  Address network(unsigned prefix_bits) const;
  // A link-local address names an interface of the machine that uses it.
  Address seen_from(const Address& local) const;

  // As RoCE puts an address in a GID: IPv4 is mapped into IPv6.
  Ip as_ipv6() const;
  static Address from_ipv6(const Ip& ip);

  SocketAddress socket_address() const;
  size_t socket_size() const { return socket_size(family_); }
  AddressText host_text() const;
  AddressText text() const;
  size_t hash() const;

  // The scope is no part of an identity, because each machine numbers its interfaces differently.
  bool operator==(const Address& other) const {
    return same_host(other) && port_ == other.port_ && context_ == other.context_;
  }
  bool operator<(const Address& other) const {
    return std::tie(ip_, port_, context_) < std::tie(other.ip_, other.port_, other.context_);
  }

 private:
  Ip ip_{};
  uint16_t port_ = 0;
  uint8_t family_ = AF_UNSPEC;
  uint8_t context_ = 0;
  uint32_t scope_ = 0;
};

}  // namespace lazyverbs
