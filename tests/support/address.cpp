#include "support/address.hpp"

#include <arpa/inet.h>
#include <rdma/fi_cm.h>

#include <cstring>

#include "support/check.hpp"

namespace support {

Address Address::from(const void* bytes, size_t length) {
  CHECK(bytes != nullptr);
  CHECK_LE(length, sizeof(sockaddr_in6));
  Address address;
  std::memcpy(&address.v6, bytes, length);
  CHECK(address.any.sa_family == AF_INET || address.any.sa_family == AF_INET6);
  CHECK_EQ(length, address.length());
  return address;
}

size_t Address::length() const { return any.sa_family == AF_INET ? sizeof v4 : sizeof v6; }

std::string Address::host() const {
  char text[INET6_ADDRSTRLEN] = "";
  const void* bytes = &v6.sin6_addr;
  if (any.sa_family == AF_INET) bytes = &v4.sin_addr;
  CHECK(inet_ntop(any.sa_family, bytes, text, sizeof text) != nullptr);
  return text;
}

uint16_t Address::port() const {
  return ntohs(any.sa_family == AF_INET ? v4.sin_port : v6.sin6_port);
}

Address name_of(fid_t object) {
  char bytes[FI_NAME_MAX];
  size_t length = sizeof bytes;
  CHECK_EQ(fi_getname(object, bytes, &length), 0);
  return Address::from(bytes, length);
}

}  // namespace support
