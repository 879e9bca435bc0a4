// The short path: a whole message goes straight to its transport, with no call and no request.
#pragma once

#include "rdm/rma_routes.hpp"
#include "rdm/sender.hpp"
#include "transport/all.hpp"

namespace lazyverbs {

// The flags with which a send is not complete once its transport is done with it.
inline constexpr uint64_t kWaitsForPeer = FI_DELIVERY_COMPLETE | FI_MATCH_COMPLETE | FI_FENCE;

// In place of a libfabric result: the operation cannot go this way. The compiler makes far worse
// code of a std::optional here.
inline constexpr ssize_t kNotShort = 1;

// The test for every short send and put: whether the peer's `short_queue` is a `Queue`, and takes
// `size` bytes with `extra` before them.
template <class Queue>
[[gnu::always_inline]] inline bool takes_short(const Peer& peer, size_t size, size_t extra) {
  const size_t limit = peer.short_limits[Queue::kTransport];
  return size < limit && size + extra < limit;
}

// Gives a libfabric result, or kNotShort. If the device refuses, the caller's next try takes the
// general path, which meets the same refusal and deals with it.
// Its callers pass constants where they can, and the branches on those fold away. With `OnlySmall`
// it takes only packets that need few registers and no call to be copied.
template <class Queue, bool InBatch, bool OnlySmall>
[[gnu::always_inline]] inline ssize_t try_send_short(Sender& sender, Peer& peer,
                                                     const void* payload, size_t size,
                                                     const Envelope envelope, void* context,
                                                     uint64_t flags) {
  // The general path begins a batch.
  if (InBatch ? !Queue::kBatches : Queue::kBatches && (flags & FI_MORE) != 0) return kNotShort;
  // MPICH asks for delivery on every send. That completes with the peer's Ack, so goes unsignalled.
  const bool wants_ack = (flags & kWaitsForPeer) != 0;
  if (wants_ack &&
      ((flags & (kWaitsForPeer | FI_COMPLETION)) != (FI_DELIVERY_COMPLETE | FI_COMPLETION) ||
       !sender.acks.may_await(peer))) {
    return kNotShort;
  }
  const uint64_t entry = envelope.send_entry_flags() | (flags & FI_COMPLETION);
  const Completion comp = wants_ack ? Completion() : Completion::uncounted(context, entry);
  const size_t extra = (envelope.flags & FI_REMOTE_CQ_DATA) != 0 ? sizeof envelope.data : 0;
  constexpr size_t kMost = OnlySmall ? Queue::kMaxSmall : Queue::kMaxShort;
  if (!takes_short<Queue>(peer, size, extra)) return kNotShort;
  auto* const queue = static_cast<Queue*>(peer.short_queue);
  if ((kMost < Queue::kMaxShort && size > kMost - sizeof(Header) - extra) ||
      !queue->has_short_room(sizeof(Header) + extra + size, comp.tracked())) {
    return kNotShort;
  }

  const auto pack = [=](std::byte* packet) __attribute__((always_inline)) {
    const auto header_flags =
        static_cast<uint8_t>(envelope.header_flags() | (wants_ack ? Header::kWantsAck : 0));
    const Header header{
        .type = PacketType::EagerOnly, .flags = header_flags, .value = envelope.tag};
    std::memcpy(packet, &header, sizeof header);
    // A copy, because taking a member's address would keep the whole message out of registers.
    if (const uint64_t data = envelope.data; extra != 0)
      std::memcpy(packet + sizeof header, &data, extra);
    copy_up_to<kMost>(packet + sizeof header + extra, payload, size);
  };
  // Counted first, so that nothing is kept across the device's call.
  sender.traffic.add(Queue::kTransport, Protocol::Eager, size);
  if constexpr (InBatch && Queue::kBatches) {
    queue->add_to_batch(sizeof(Header) + extra + size, comp, pack);
  } else if (queue->send_short(sizeof(Header) + extra + size, comp, pack) != 0) {
    return -FI_EAGAIN;
  }
  if (wants_ack) {
    sender.acks.await(peer, {context, entry});
  } else if (Queue::kCompletesAtOnce && (flags & FI_COMPLETION) != 0) {
    sender.reporter.bindings().transmit_queue()->push_sent(context, entry & ~FI_COMPLETION);
  }
  return 0;
}

// The same for a write.
template <class Queue, bool ProviderKeys>
[[gnu::always_inline]] inline ssize_t try_put_short(Sender& sender, Peer& peer, Bytes from,
                                                    RemoteMemory to, void* context,
                                                    uint64_t flags) {
  if (!takes_short<Queue>(peer, from.size(), 0)) return kNotShort;
  auto* const queue = static_cast<Queue*>(peer.short_queue);
  if (from.empty() || !queue->has_put_room(from.size()) || peer.has_rma_aside() ||
      peer.follows_atomic || must_await_served(peer, Queue::kNeedsRkeys) ||
      (flags & (FI_FENCE | FI_REMOTE_CQ_DATA)) != 0) {
    return kNotShort;
  }
  const auto take_on = [&]() __attribute__((always_inline)) {
    sender.traffic.add(Queue::kTransport, Protocol::Rma, from.size());
    return sender.reporter.completion_for(context, FI_RMA | FI_WRITE | (flags & FI_COMPLETION));
  };
  const bool is_mapped = ProviderKeys && map_by_key(to, Queue::kNeedsRkeys, true);
  if constexpr (Queue::kNeedsRkeys) {
    if (!is_mapped && !sender.rkeys.map_recent(peer, to, from.size(), true)) return kNotShort;
  } else if (!is_mapped) {
    if (ProviderKeys && !region_key::has(to.key, region_key::kWritable)) return kNotShort;
    queue->put_short_by_key(from, to, take_on());
    return 0;
  }
  return queue->put_short(from, to, take_on()) == 0 ? 0 : -FI_EAGAIN;
}

// Calls `attempt` with each of `Queues` as its template argument, until one gives a result.
template <class Queues, size_t Index = 0, class Attempt>
[[gnu::always_inline]] inline ssize_t try_short_queues(Attempt attempt) {
  const ssize_t result = attempt.template operator()<std::tuple_element_t<Index, Queues>>();
  if constexpr (Index + 1 != std::tuple_size_v<Queues>) {
    if (result == kNotShort) return try_short_queues<Queues, Index + 1>(attempt);
  }
  return result;
}

}  // namespace lazyverbs
