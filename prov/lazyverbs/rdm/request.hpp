#pragma once

#include "rdm/peer.hpp"

namespace lazyverbs {

class Outbox;
struct Cancellable;

// Work for one peer that outlasts the call that began it. The outbox owns it, and deletes it when a
// step says Finished, or after fail().
class Request : public ListNode<OfPeer>, public ListNode<InPending>, public ListNode<Cancellable> {
 public:
  enum class Step : uint8_t {
    // From progress(): no room, so it keeps its place in the queue.
    Blocked,
    // From progress() in the ordered queue: no room, so it goes on in the RMA queue.
    StandsAside,
    // From progress(): it joins the peer's withheld messages, or those of them that are listed.
    Withheld,
    Listed,
    // It waits for a completion or a packet.
    Waiting,
    Finished,
    // From on_packet(): the peer broke the protocol.
    Malformed,
  };

  Request(Outbox& outbox, Peer& peer);
  virtual ~Request();

  // Called at the head of a queue, while the Ep is ready.
  virtual Step progress(Ep& ep) = 0;
  // Something posted with completion() has succeeded. Completions come in the order of posting.
  virtual Step on_completion() { return Step::Waiting; }
  // A packet that names id().
  virtual Step on_packet(Packet& /*packet*/) { return Step::Malformed; }
  // Reports that it will not finish. The device no longer touches its buffers.
  virtual void fail(int error, int device_status) noexcept = 0;

  // The application will not hear of its success, so closing the endpoint waits for it.
  virtual bool must_outlast_close() const { return false; }
  // The application began it, and it outlasts its turn in the ordered queue.
  virtual bool holds_up_fence() const { return false; }
  virtual bool is_rma() const { return false; }
  // The peer may read these bytes of its buffer.
  virtual bool has_exposed(AddressRange /*range*/) const { return false; }
  // In the ordered or the RMA queue: nothing of it has left yet.
  virtual bool is_unstarted() const { return false; }
  // The application's, for fi_cancel.
  virtual const void* context() const { return nullptr; }

  Peer& peer() const { return peer_; }

 protected:
  Outbox& outbox() const { return outbox_; }
  // The name by which the peer's packets find it.
  uint32_t id();

 private:
  friend class Outbox;

  Outbox& outbox_;
  Peer& peer_;
  uint32_t id_ = 0;
  // From the first completion that failed.
  int error_ = 0;
  int device_status_ = 0;
};

}  // namespace lazyverbs
