#pragma once

#include <algorithm>
#include <array>
#include <memory>

#include "rdm/packet.hpp"
#include "transport/ep.hpp"
#include "util/list.hpp"

namespace lazyverbs {

class Request;
struct Peer;
struct PostedReceive;
struct UnexpectedMsg;

// List tags.
struct OfPeer;
struct InPending;
struct Stalled;
struct Watched;
struct OwedAck;

// Requests that wait for room at the peer's Ep. A peer has one of each of these kinds.
using PendingQueue = List<Request, InPending>;
enum class Pending : uint8_t {
  // Small replies that the peer waits for.
  Control,
  // The application's operations, in the order of its calls.
  Ordered,
  // Reads and writes that stand aside there for later messages, still in order among themselves.
  Rma,
  // The bytes of large transfers, a bounded amount at a time.
  Bulk,
};

// A message as it arrived.
struct Arrival {
  Peer* source;
  Envelope envelope;
  size_t size;
};

// A send, an atomic or an RMA packet that is complete when the peer answers.
struct AwaitedAck {
  AwaitedAck* next;
  Completion comp;
  IoVec result;
};

// The message whose EagerMiddle packets are coming. They go to a receive, to an unexpected message,
// or nowhere.
struct Assembly {
  Arrival arrival{};
  size_t arrived = 0;
  PostedReceive* receive = nullptr;
  UnexpectedMsg* unexpected = nullptr;
  bool wants_ack = false;
  // For a receive into device memory. The whole message gathers here, and then takes one copy.
  std::byte* staged = nullptr;
};

// The messages that we keep for a peer that has throttled us, in the order of sending.
struct Withheld {
  // Zero once it wants an RTS for each.
  uint32_t listing = 0;
  PendingQueue listed;
  PendingQueue queued;
};

// Another worker, known by its address, whether or not that is in the address vector.
struct Peer : Route, ListNode<Stalled>, ListNode<Watched>, ListNode<OwedAck> {
  // A payload smaller than its transport's limit may go straight to `short_queue`. All other limits
  // are zero, and so is that one while order or flow control forbid it.
  std::array<uint16_t, kMaxTransports> short_limits{};
  ShortQueue* short_queue = nullptr;
  uint8_t bulk_load = 0;
  bool transfers_have_turn : 1 = false;
  bool failure_logged : 1 = false;
  // Of its RMA and atomics, an atomic was the last. Kept only where the two must stay in order.
  bool follows_atomic : 1 = false;
  // A flush has begun at `flush_mark`.
  bool is_flushing : 1 = false;
  // The Write and Read packets that it has not yet answered.
  uint16_t served_rma = 0;
  // Counts lost Eps. An RTS that came on an earlier one can no longer be answered.
  uint32_t session = 0;
  // What receives know it as: the peer for context 0 of its endpoint. That outlives this one.
  Peer* source = this;

  // Owns them.
  List<Request, OfPeer> requests;
  std::array<PendingQueue, 4> pending_queues;
  uint32_t copied_bytes = 0;
  uint32_t acks_owed = 0;
  Fifo<AwaitedAck> awaited_acks;
  // What their answers may take of the peer's memory.
  uint32_t awaited_bytes = 0;
  uint32_t request_count = 0;
  uint32_t flush_mark = 0;
  // In the address vector, or -1. Only a source keeps it.
  int32_t short_index = -1;

  // Null between messages.
  Assembly* assembly = nullptr;
  // The memory that its unexpected messages take here, also those of earlier Eps.
  size_t unexpected_bytes = 0;
  // Present from when it throttles us until it has had an RTS for each message.
  std::unique_ptr<Withheld> withheld;

  // FI_ADDR_NOTAVAIL unless its endpoint is in the address vector.
  fi_addr_t index() const { return static_cast<fi_addr_t>(int64_t{source->short_index}); }
  PendingQueue& pending(Pending which) { return pending_queues[static_cast<size_t>(which)]; }
  bool has_queued_work() const {
    return !std::ranges::all_of(pending_queues, &PendingQueue::empty) || has_withheld_queued();
  }
  bool has_withheld_queued() const { return withheld && !withheld->queued.empty(); }
  bool is_empty(Pending which) const { return pending_queues[static_cast<size_t>(which)].empty(); }
  bool has_rma_aside() const { return !is_empty(Pending::Rma); }
  bool is_ready() const { return ep && ep->status() == Ep::Status::Ready; }
  // Whether a new operation may go to the Ep now, without overtaking another.
  bool is_clear() const { return is_ready() && is_empty(Pending::Ordered); }
  // Whether a caller that finds no room may be told to try again. A waiting transfer takes all room
  // within the poll that makes it, and gives a turn only to requests.
  bool may_push_back() const { return is_empty(Pending::Bulk) && !has_rma_aside(); }
  // Whether anything waits for it.
  bool has_work() const {
    return !requests.empty() || !awaited_acks.empty() || assembly != nullptr;
  }
  template <class Tag>
  ListNode<Tag>& in() {
    return *this;
  }
};

}  // namespace lazyverbs
