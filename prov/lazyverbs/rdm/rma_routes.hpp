// The two ways to a peer's region. Memory that is mapped is reached by Ep::put and Ep::get. Any
// other is served by the peer's processor, from packets.
#pragma once

#include <optional>

#include "mr/region_key.hpp"
#include "rdm/sender.hpp"

namespace lazyverbs {

// For a provider's key. If it allows the access and needs no look-up, makes `memory` the
// transport's.
[[gnu::always_inline]] inline bool map_by_key(RemoteMemory& memory, bool needs_rkeys,
                                              bool is_write) {
  using namespace region_key;
  const uint64_t kind = needs_rkeys ? kHasRkey : kPlain;
  if ((memory.key & kind) == 0 || !has(memory.key, is_write ? kWritable : kReadable)) return false;
  if (needs_rkeys) memory.address = iova_of(memory.key, memory.address);
  return true;
}

// The adapter would overtake what the peer's processor has still to serve.
inline bool must_await_served(const Peer& peer, bool needs_rkeys) {
  return needs_rkeys && peer.served_rma != 0;
}

// Whether a whole operation of one segment and one packet's size is best served from that packet.
// Where the processor does the work anyway, a look-up would gain nothing.
inline bool goes_in_one_packet(Sender& sender, Peer& peer, const fi_rma_iov& range, bool is_write) {
  const bool needs_rkeys = peer.ep->needs_rkeys();
  if (sender.has_provider_keys) {
    // Without bytes, only a counter could notice it.
    if (range.len == 0)
      return region_key::has(range.key,
                             region_key::bits_for(is_write ? FI_REMOTE_WRITE : FI_REMOTE_READ)) &&
             (range.key & region_key::kPlain) == 0;
    if (RemoteMemory memory{range.addr, range.key}; map_by_key(memory, needs_rkeys, is_write))
      return false;
  }
  if (!needs_rkeys || range.len == 0) return true;
  const Rkey* rkey = sender.rkeys.find(peer, range.key, range.addr);
  return rkey != nullptr && !rkey->is_mapped();
}

struct ServedRma {
  fi_rma_iov range;
  // As large as the range. A write's is in host memory. A read's is a whole IoVec, or lies in one
  // part.
  IoSlice local;
  bool is_write;
  std::optional<uint64_t> data{};
  // Its region's, if it is only a piece of an operation.
  uint64_t handle = 0;
};

// False if there is no room until after some progress.
inline bool send_served(Sender& sender, Peer& peer, const ServedRma& rma, Completion comp) {
  // Reads keep their order.
  if (!rma.is_write && peer.ep->is_reading()) return false;
  PackedHeader header({.type = rma.is_write ? PacketType::Write : PacketType::Read,
                       .flags = rma.data ? Header::kHasData : uint8_t{0},
                       .value = rma.handle});
  if (rma.data) header.append(*rma.data);
  header.append(rma.range);
  if (rma.is_write) return sender.acks.send_rma(peer, header.bytes(), rma.local, comp, {});
  const IoVec& all = *rma.local.list;
  return sender.acks.send_rma(
      peer, header.bytes(), {}, comp,
      rma.local.size == all.size() ? all : IoVec(all.run_at(rma.local.offset, rma.local.size)));
}

}  // namespace lazyverbs
