#pragma once

#include <array>
#include <cstdint>
#include <cstring>
#include <optional>

#include "util/address.hpp"

namespace lazyverbs::msg {

// An address of the format FI_ADDR_IB_UD, laid out as libfabric lays it out.
//
// With no QP number, it stands for whichever endpoint serves `service` at the IP address in `gid`.
struct DatagramName {
  std::array<uint8_t, 16> gid{};
  uint32_t qp_number = 0;
  uint16_t lid = 0;
  uint16_t partition_key = 0;
  uint16_t service = 0;
  uint8_t service_level = 0;
  uint8_t padding = 0;
  // Padding too, to libfabric. The scope of a service's link-local address; zero with a QP number.
  uint32_t scope = 0;

  static std::optional<DatagramName> parse(const void* bytes, size_t size) {
    DatagramName name;
    if (bytes == nullptr || size < sizeof name) return std::nullopt;
    std::memcpy(static_cast<void*>(&name), bytes, sizeof name);
    return name;
  }
  static DatagramName of_service(const Address& address) {
    return {.gid = address.as_ipv6(), .service = address.port(), .scope = address.scope()};
  }
  Address service_address() const {
    return Address::from_ipv6(gid).with_port(service).with_scope(scope);
  }
  bool is_resolved() const { return qp_number != 0; }
};
static_assert(sizeof(DatagramName) == 32);

}  // namespace lazyverbs::msg
