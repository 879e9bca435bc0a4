// The TCP connector's parser against docs/wire-protocol.md, on each prefix of what a caller sends.
#include <cstring>

#include "cm/tcp_msg.hpp"
#include "fuzz/targets.hpp"

namespace {

template <class Field>
Field field_at(const uint8_t* bytes, size_t offset) {
  Field field{};
  std::memcpy(&field, bytes + offset, sizeof field);
  return field;
}

int verdict_on(const uint8_t* bytes, size_t size) {
  if (size != 0 && std::memcmp(bytes, "LZVT", std::min<size_t>(size, 4)) != 0) return -FI_ENOMSG;
  if (size > 4 && bytes[4] != 1) return -FI_ENOPROTOOPT;
  if (size < 136) return -FI_EAGAIN;
  const uint8_t kind = bytes[5];
  const auto key = field_at<uint64_t>(bytes, 8);
  const auto qp_number = field_at<uint32_t>(bytes, 56);
  const bool has_good_qp = qp_number >= 2 && qp_number >> 24U == 0 && bytes[63] == 0 &&
                           bytes[68] <= 2 && bytes[69] >= 1 && bytes[69] <= 5 && bytes[73] < 16;
  const bool has_good_caller = key != 0 && (key & 1U) == 0 && field_at<uint16_t>(bytes, 32) != 0;
  const bool is_good = kind >= 1 && kind <= 7 && bytes[6] <= 56 && (kind > 2 || has_good_qp) &&
                       (kind != 1 || has_good_caller);
  return is_good ? 0 : -FI_EINVAL;
}

}  // namespace

int fuzz_tcp(const uint8_t* bytes, size_t size) {
  for (size_t taken = 0; taken <= std::min<size_t>(size, 140); ++taken) {
    auto parsed = lazyverbs::parse_tcp_msg(std::as_bytes(std::span(bytes, taken)));
    REQUIRE(parsed.error() == verdict_on(bytes, taken));
    if (!parsed) continue;
    REQUIRE(std::memcmp(&*parsed, bytes, 136) == 0);
    const lazyverbs::Bytes data = parsed->private_data();
    REQUIRE(data.size() == bytes[6] && std::memcmp(data.data(), bytes + 80, data.size()) == 0);
  }
  return 0;
}
