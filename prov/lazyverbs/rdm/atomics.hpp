// Both sides of an atomic. All run on the target's CPU, so none ever races with an adapter's.
#pragma once

#include <rdma/fi_atomic.h>

#include "mr/mr_map_view.hpp"
#include "rdm/arithmetic.hpp"
#include "rdm/owed_acks.hpp"

namespace lazyverbs {

// The operands and the compare values share one packet.
inline constexpr size_t kMaxAtomicBytes = kMaxPacketPayload / 2;

// Each buffer that the operation uses is as large as the segments together. Only the result may be
// in device memory.
struct AtomicArgs {
  AtomicOperation operation;
  std::span<const fi_rma_ioc> segments;
  const IoVec& operand;
  const IoVec& compare;
  const IoVec& result;
  void* context;
  // FI_COMPLETION and FI_REMOTE_CQ_DATA.
  uint64_t flags;
  uint64_t data;
};

// False if there is no room until after some progress.
bool start_atomic(Sender& sender, Peer& peer, const AtomicArgs& args);

// False if the packet is malformed.
bool serve_atomic(MrMapView& mr_map, Sender& sender, OwedAcks& acks, Peer& peer, Packet& packet);

}  // namespace lazyverbs
