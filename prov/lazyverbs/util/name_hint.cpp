#include "util/name_hint.hpp"

#include <array>
#include <bit>
#include <cstddef>
#include <cstring>

namespace lazyverbs {
namespace {

struct PackedHint {
  static constexpr uint16_t kHasSecond = 1;

  // A bit for each byte in which the second rail's address differs, both taken as IPv6.
  uint16_t places = 0;
  // kHasSecond, under a check of all else.
  uint16_t check = 0;
  std::array<uint8_t, 4> bytes{};

  // It is never that of eight zeros.
  uint16_t check_for(const Address& name) const {
    const uint64_t rest = uint64_t{places} << 32 | std::bit_cast<uint32_t>(bytes);
    const auto sum = static_cast<uint16_t>((name.hash() ^ rest) * 0x9e3779b97f4a7c15 >> 49 << 1);
    return sum != 0 ? sum : 2;
  }
};

// Where the two halves lie.
std::array<size_t, 2> hint_offsets(int family) {
  if (family == AF_INET)
    return {offsetof(sockaddr_in, sin_zero), offsetof(sockaddr_in, sin_zero) + 4};
  return {offsetof(sockaddr_in6, sin6_flowinfo), offsetof(sockaddr_in6, sin6_scope_id)};
}

using HintHalves = std::array<uint32_t, 2>;

}  // namespace

SocketAddress name_with_hint(const Address& name, const NameHint& hint) {
  SocketAddress raw = name.socket_address();
  if (name.is_link_local()) return raw;
  const Address::Ip own = name.as_ipv6();
  const Address::Ip other = hint.second_rail.as_ipv6();
  PackedHint packed;
  size_t count = 0;
  for (size_t place = 0; place < own.size(); ++place) {
    if (own[place] == other[place] || ++count > packed.bytes.size()) continue;
    packed.places |= static_cast<uint16_t>(1U << place);
    packed.bytes[count - 1] = other[place];
  }
  const bool has_second = hint.second_rail.is_set() && count <= packed.bytes.size();
  if (!has_second) packed = {};
  packed.check = packed.check_for(name) | (has_second ? PackedHint::kHasSecond : 0);

  const auto halves = std::bit_cast<HintHalves>(packed);
  for (size_t i = 0; i < halves.size(); ++i) {
    std::memcpy(reinterpret_cast<std::byte*>(&raw) + hint_offsets(name.family())[i], &halves[i],
                sizeof halves[i]);
  }
  return raw;
}

std::optional<NameHint> hint_in(const void* socket_address, const Address& name) {
  HintHalves halves{};
  for (size_t i = 0; i < halves.size(); ++i) {
    std::memcpy(&halves[i],
                static_cast<const std::byte*>(socket_address) + hint_offsets(name.family())[i],
                sizeof halves[i]);
  }
  const auto packed = std::bit_cast<PackedHint>(halves);
  if (name.is_link_local() || (packed.check & ~PackedHint::kHasSecond) != packed.check_for(name) ||
      static_cast<size_t>(std::popcount(packed.places)) > packed.bytes.size()) {
    return std::nullopt;
  }
  if ((packed.check & PackedHint::kHasSecond) == 0) return NameHint();
  Address::Ip ip = name.as_ipv6();
  for (size_t place = 0, count = 0; place < ip.size(); ++place) {
    if ((packed.places >> place & 1) != 0) ip[place] = packed.bytes[count++];
  }
  const Address second = Address::from_ipv6(ip).with_port(name.port());
  return second.family() == name.family() ? std::optional(NameHint{second}) : std::nullopt;
}

}  // namespace lazyverbs
