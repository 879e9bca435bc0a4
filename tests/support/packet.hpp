// The packets of docs/wire-protocol.md, which both links carry. They are spelt out apart from the
// provider's own, so that a change to those is noticed.
#pragma once

#include <cstdint>
#include <string>

#include "support/check.hpp"

namespace support {

template <class... Fields>
std::string pack(const Fields&... fields) {
  std::string bytes;
  (bytes.append(reinterpret_cast<const char*>(&fields), sizeof fields), ...);
  return bytes;
}

template <class T>
T unpack(const std::string& bytes, size_t offset = 0) {
  CHECK_LE(offset + sizeof(T), bytes.size());
  T value{};
  bytes.copy(reinterpret_cast<char*>(&value), sizeof value, offset);
  return value;
}

namespace wire {

enum class Type : uint8_t {
  EagerOnly = 1,
  EagerFirst,
  EagerMiddle,
  Rts,
  Cts,
  RndvFrag,
  RndvData,
  RndvAck,
  Ats,
  Ack,
  FlowControl,
  Accessed,
  Atomic,
  Result,
  EagerCma,
  Listed,
  Held,
  RkeyRequest,
  Rkey,
  Write,
  Read
};

constexpr uint8_t kTagged = 1;
constexpr uint8_t kHasData = 2;

struct Header {
  Type type{};
  uint8_t flags = 0;
  uint16_t zero = 0;
  uint32_t id = 0;
  uint64_t value = 0;
};

struct RndvFrag {
  uint64_t address = 0;
  uint32_t key = 0;
  uint32_t size = 0;
};

}  // namespace wire
}  // namespace support
