#pragma once

#include "rdm/keepalive.hpp"
#include "rdm/tx_reporter.hpp"
#include "util/pool.hpp"

namespace lazyverbs {

// The sends, atomics and RMA packets that are complete only when their peer answers. Answers come
// in order.
class AckQueue : Immovable {
 public:
  // What a peer's answers may take of its memory.
  static constexpr size_t kMaxAwaitedBytes = size_t{2} << 20;

  AckQueue(TxReporter reporter, Keepalive& keepalive)
      : reporter_(reporter), keepalive_(keepalive) {}

  // Sends a packet whose answer has the bytes for `result`. False if there is no room.
  bool send(Peer& peer, Bytes header, IoSlice payload, Completion comp, const IoVec& result = {});
  // The same for a Write or a Read. Its completion may be from post_bulk().
  bool send_rma(Peer& peer, Bytes header, IoSlice payload, Completion comp, const IoVec& result);

  // The two halves of send(), for a caller that posts the packet itself.
  bool may_await(const Peer& peer) const {
    return records_.has_spare() && peer.awaited_bytes < kMaxAwaitedBytes;
  }
  IoVec& await(Peer& peer, Completion comp) {
    AwaitedAck& awaited = records_.take();
    awaited.comp = comp;
    awaited.result.assign(nullptr, 0);
    peer.awaited_acks.push_back(awaited);
    peer.awaited_bytes += kBytesPerAnswer;
    keepalive_.watch(peer);
    return awaited.result;
  }

  // Both give false if the packet is malformed.
  bool on_ack(Peer& peer, uint32_t count);
  bool on_result(Peer& peer, const Packet& packet);
  void fail_all(Peer& peer, int error);

 private:
  static constexpr uint32_t kBytesPerAnswer = 128;

  template <class Post>
  bool post(Peer& peer, Completion comp, const IoVec& result, Post post_packet);
  void end_oldest(Peer& peer, int error);
  void end_rma(Peer& peer, Completion comp, int error);
  void report(Peer& peer, Completion comp, int error) const {
    error == 0 ? reporter_.complete(comp) : reporter_.fail(peer, comp, error, 0);
  }

  TxReporter reporter_;
  Keepalive& keepalive_;
  Pool<AwaitedAck> records_;
};

}  // namespace lazyverbs
