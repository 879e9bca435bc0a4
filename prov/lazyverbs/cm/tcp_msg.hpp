// What the TCP connector says. A caller sends one message and gets at most one back, and then the
// listener hangs up. docs/wire-protocol.md is the specification.
#pragma once

#include <cstring>

#include "cm/cm_id.hpp"
#include "util/result.hpp"
#include "verbs/rc_path.hpp"

namespace lazyverbs {

struct TcpMsg {
  static constexpr uint32_t kMagic = 0x54565a4c;  // "LZVT"
  // Of this message alone. Its data has the endpoints' own version.
  static constexpr uint8_t kVersion = 1;

  enum class Kind : uint8_t {
    Request = 1,
    Reply = 2,
    Reject = 3,
    // The listener has too many requests in hand.
    Busy = 4,
    // The listener's port has no GID or P_Key that goes with the request's.
    NoPath = 5,
    // The request came from another address than its own.
    Translated = 6,
    // It gets no answer.
    Disconnect = 7,
  };

  Bytes private_data() const { return {data.data(), data_size}; }
  TcpMsg& with_data(Bytes bytes) {
    data_size = static_cast<uint8_t>(std::min(bytes.size(), data.size()));
    copy_bytes(data.data(), bytes.data(), data_size);
    return *this;
  }

  // The first five bytes keep their meaning in every version.
  uint32_t magic = kMagic;
  uint8_t version = kVersion;
  Kind kind{};
  uint8_t data_size = 0;
  uint8_t reserved = 0;
  // Names one end of a connection. A Request has a random even number for its sender's end, and the
  // other end has the next. A Disconnect has its receiver's.
  uint64_t key = 0;
  // Where a Request's sender listens.
  Address::Ip ip{};
  uint16_t port = 0;
  std::array<uint8_t, 6> more_reserved{};
  QpAddress qp{};
  std::array<std::byte, kMaxRequestData> data{};
};
static_assert(sizeof(TcpMsg) == 136);

// Takes all that a stranger has sent so far. It fails as early as it can, with:
//   -FI_EAGAIN        there must be more
//   -FI_ENOMSG        it is not ours
//   -FI_ENOPROTOOPT   it is of another version
//   -FI_EINVAL        it is malformed
inline Result<TcpMsg> parse_tcp_msg(Bytes bytes) {
  using enum TcpMsg::Kind;
  TcpMsg msg;
  copy_bytes(&msg, bytes.data(), std::min(bytes.size(), sizeof msg));
  if (msg.magic != TcpMsg::kMagic) return Failure{-FI_ENOMSG};
  if (msg.version != TcpMsg::kVersion) return Failure{-FI_ENOPROTOOPT};
  if (bytes.size() < sizeof msg) return Failure{-FI_EAGAIN};

  const bool has_qp = msg.kind == Request || msg.kind == Reply;
  if (msg.kind < Request || msg.kind > Disconnect || msg.data_size > msg.data.size() ||
      (has_qp && !msg.qp.is_valid()) ||
      (msg.kind == Request && (msg.key == 0 || msg.key % 2 != 0 || msg.port == 0))) {
    return Failure{-FI_EINVAL};
  }
  return msg;
}

}  // namespace lazyverbs
