#pragma once

#include "rdm/sender.hpp"

namespace lazyverbs {

// A copy of a control packet or an atomic that its Ep could not take at once.
class QueuedPacket final : public TxRequest {
 public:
  // With a completion, it ends when the peer answers, with the bytes for `result`.
  QueuedPacket(Sender& sender, Peer& peer, Bytes header, Bytes payload, Completion comp = {},
               const IoVec& result = {})
      : TxRequest(sender, peer, IoVec(header, payload), true, comp),
        header_size_(header.size()),
        result_(result) {}

  Step progress(Ep& ep) override {
    const Bytes header = buffer_.run_at(0, header_size_);
    const IoSlice payload{&buffer_, header_size_, buffer_.size() - header_size_};
    const bool sent = comp_.flags != 0 ? sender().acks.send(peer(), header, payload, comp_, result_)
                                       : ep.send(header, payload, {});
    return sent ? Step::Finished : Step::Blocked;
  }
  bool is_unstarted() const override { return true; }

 private:
  size_t header_size_;
  IoVec result_;
};

}  // namespace lazyverbs
