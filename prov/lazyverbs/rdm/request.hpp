#pragma once

#include "mr/address_range.hpp"
#include "rdm/peer.hpp"

#include <vector>

namespace lazyverbs {

class Sender;
struct Cancellable;

// Work for one peer that outlasts the call that began it. The Sender owns it, and deletes it when a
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

  Request(Sender& sender, Peer& peer);
  virtual ~Request();

  // Called at the head of a queue, while the Ep is ready.
  virtual Step progress(Ep& ep) = 0;
  // Something posted with post_bulk() has succeeded. Completions come in the order of posting.
  virtual Step on_completion() { return Step::Waiting; }
  // The peer has answered such a piece that went as an RMA packet.
  virtual Step on_served(bool /*is_refused*/) { return Step::Waiting; }
  // A packet that names id().
  virtual Step on_packet(Packet& /*packet*/) { return Step::Malformed; }
  // Reports that it will not finish. The device no longer touches its buffers.
  virtual void fail(int error, int device_status) noexcept = 0;

  // The application will not hear of its success, so closing the endpoint waits for it.
  virtual bool must_outlast_close() const { return false; }
  // The application began it, and it outlasts its turn in the ordered queue.
  virtual bool holds_up_fence() const { return false; }
  virtual bool is_rma() const { return false; }
  // FI_TRANSMIT or FI_RECV if it is an operation of the application's.
  virtual uint64_t direction() const { return 0; }
  // The peer may read these bytes of its buffer.
  virtual bool has_exposed(AddressRange /*range*/) const { return false; }
  // In the ordered or the RMA queue: nothing of it has left yet.
  virtual bool is_unstarted() const { return false; }
  // The application's, for fi_cancel.
  virtual const void* context() const { return nullptr; }

  Peer& peer() const { return peer_; }
  // Does what the step says, which may be to delete it.
  void take(Step step);

 protected:
  Sender& sender() const { return sender_; }
  // The name by which the peer's packets find it.
  uint32_t id();

 private:
  friend class RequestTable;
  friend class Sender;

  Sender& sender_;
  Peer& peer_;
  uint32_t id_ = 0;
  // From the first completion that failed.
  int error_ = 0;
  int device_status_ = 0;
};

// One that sends from a buffer or reads into it, and has an outcome to report.
class TxRequest : public Request {
 public:
  // If it `copies`, the buffer is in host memory, and is free when this returns.
  TxRequest(Sender& sender, Peer& peer, const IoVec& buffer, bool copies, Completion comp);
  ~TxRequest() override { peer().copied_bytes -= static_cast<uint32_t>(copy_.size()); }

  void fail(int error, int device_status) noexcept override;
  bool must_outlast_close() const override { return (comp_.flags & FI_COMPLETION) == 0; }
  const void* context() const override { return comp_.context; }
  uint64_t direction() const override { return comp_.flags != 0 ? FI_TRANSMIT : 0; }

 protected:
  // From now on it sends from a copy in host memory. It gives a libfabric result.
  [[nodiscard]] int copy_buffer();

  bool is_copy_ = false;
  IoVec buffer_;
  const Completion comp_;

 private:
  std::vector<std::byte> copy_;
};

}  // namespace lazyverbs
