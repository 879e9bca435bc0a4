#pragma once

#include <algorithm>
#include <array>
#include <memory>

#include "rdm/packet.hpp"
#include "transport/ep.hpp"
#include "util/list.hpp"

namespace lazyverbs {

namespace rc {
class Qp;
}
namespace shm {
class FifoPair;
}
class Request;
struct Peer;
struct PostedReceive;
struct UnexpectedMsg;

// List tags.
struct OfPeer;
struct InPending;
struct Stalled;
struct Watched;
struct OwedAcks;

// A peer's queues of work.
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

// A send or an atomic that is complete when the peer answers.
struct AwaitedAck {
  AwaitedAck* next;
  Completion completion;
  IoVec result;
};

// The message whose More packets are coming. They go to a receive, to a held message, or nowhere.
struct Assembly {
  Arrival arrival{};
  size_t arrived = 0;
  PostedReceive* receive = nullptr;
  UnexpectedMsg* unexpected = nullptr;
  bool wants_ack = false;
};

// The messages that we keep for a peer that has throttled us, in the order of sending.
struct Withheld {
  // Zero once it wants them offered.
  uint32_t listing = 0;
  List<Request, InPending> listed;
  List<Request, InPending> queued;
};

// Another endpoint, known by its address, whether or not that is in the address vector.
struct Peer : Route, ListNode<Stalled>, ListNode<Watched>, ListNode<OwedAcks> {
  // A payload smaller than this may go straight to `qp`. Zero when order or flow control forbid.
  size_t short_room = 0;
  rc::Qp* qp = nullptr;
  // Where a message to this node may go straight. Null when order or flow control forbid.
  shm::FifoPair* short_fifos = nullptr;
  // What those two are when nothing forbids.
  shm::FifoPair* fifos = nullptr;
  uint16_t inline_room = 0;
  uint8_t bulk_load = 0;
  bool transfers_have_turn : 1 = false;
  bool failure_logged : 1 = false;
  // Of its RMA and atomics, an atomic was the last. Kept only where the two must stay in order.
  bool follows_atomic : 1 = false;
  // Counts lost Eps. What the peer offered on an earlier one can no longer be fetched.
  uint32_t session = 0;
  fi_addr_t index = FI_ADDR_NOTAVAIL;

  // Owns them.
  List<Request, OfPeer> requests;
  std::array<List<Request, InPending>, 4> pending_queues;
  uint32_t copied_bytes = 0;
  uint32_t acks_owed = 0;
  Fifo<AwaitedAck> awaited_acks;
  // What their answers may take of the peer's memory.
  uint32_t awaited_bytes = 0;
  uint32_t request_count = 0;
  FlushMark closing_mark;

  // Null between messages.
  Assembly* assembly = nullptr;
  // The memory that its unexpected messages take here, also those of earlier Eps.
  size_t unexpected_bytes = 0;
  // Present from when it throttles us until it has been offered them all.
  std::unique_ptr<Withheld> withheld;

  List<Request, InPending>& pending(Pending which) {
    return pending_queues[static_cast<size_t>(which)];
  }
  bool has_queued_work() const {
    return !std::ranges::all_of(pending_queues, &List<Request, InPending>::empty) ||
           has_withheld_queued();
  }
  bool has_withheld_queued() const { return withheld && !withheld->queued.empty(); }
  bool has_rma_aside() const { return !pending_queues[static_cast<size_t>(Pending::Rma)].empty(); }
  bool is_ready() const { return ep && ep->status() == Ep::Status::Ready; }
  // Whether anything waits for it.
  bool has_work() const {
    return !requests.empty() || !awaited_acks.empty() || assembly != nullptr;
  }
  void leave_short_paths() {
    short_room = inline_room = 0;
    qp = nullptr;
    short_fifos = fifos = nullptr;
  }
  template <class Tag>
  ListNode<Tag>& in() {
    return *this;
  }
};

}  // namespace lazyverbs
