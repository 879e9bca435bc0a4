// The shared-memory transport's formats, spelt out again so that a change to them is noticed.
#pragma once

#include <sys/uio.h>
#include <atomic>
#include <cstdint>

#include "support/packet.hpp"

namespace local {

using support::pack;

enum class MsgKind : uint8_t {
  Request,
  Reply,
  Confirm,
  Crossed,
  Refused,
  Wakeup,
  WrongKey,
  Ready,
  NoContext
};

struct ConnMsg {
  uint32_t magic = 0x53565a4c;
  uint8_t version = 5;
  MsgKind kind = MsgKind::Request;
  uint16_t port = 0;
  uint8_t ip[16] = {0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff, 127, 0, 0, 1};
  uint32_t ring_size = 16 << 10;
  uint32_t doorbell_bit = 0;
  uint64_t proof = 0;
  uint8_t context = 0;
  uint8_t peer_context = 0;
  uint8_t reserved[6] = {};
};

// A segment starts with two of these, the acceptor's first.
struct FifoCtl {
  alignas(128) std::atomic<uint32_t> closed;
  std::atomic<uint32_t> polling;
  std::atomic<uint32_t> unattended;
  std::atomic<uint32_t> can_cma;
  std::atomic<uint64_t> refused;
  std::atomic<uint64_t> own_address;
  std::atomic<uint32_t> deferring;
  std::atomic<int32_t> writer;
  alignas(128) std::atomic<uint64_t> read;
  std::atomic<uint32_t> room_wanted;
  alignas(128) std::atomic<int32_t> offer_state;
  uint64_t offer_source;
  iovec offer_targets[2];
  uint8_t is_written;
};

enum class Record : uint8_t {
  Packet,
  Write,
  Fetch,
  Read,
  Check,
  Served,
  Contents,
  ServedPacket,
  CopyRequest,
  CopyData,
  RegionCopyRequest,
  CopyOffered,
  Padding,
  KeyedWrite,
  Refused
};

constexpr size_t kLargestRecord = 128 + 8192;

struct RmaRecord {
  uint64_t address = 0;
  uint64_t key = 0;
  uint64_t size = 0;
  uint64_t source = 0;
};

}  // namespace local
