#pragma once

#include <netinet/in.h>
#include <rdma/fabric.h>

#include <cstddef>
#include <cstdint>
#include <string>

namespace support {

// An endpoint's name. Plain bytes, so that it can be sent to a peer process.
struct Address {
  union {
    sockaddr_in6 v6{};
    sockaddr_in v4;
    sockaddr any;
  };

  // Fails unless the bytes are exactly one sockaddr_in or sockaddr_in6.
  static Address from(const void* bytes, size_t length);

  [[nodiscard]] size_t length() const;
  [[nodiscard]] std::string host() const;
  [[nodiscard]] uint16_t port() const;
};

// What fi_getname gives.
Address name_of(fid_t object);

}  // namespace support
