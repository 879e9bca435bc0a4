#pragma once

#include <optional>
#include <vector>

#include "rdm/rendezvous_send.hpp"

namespace lazyverbs {

// A copy of one packet that its Ep could not take at once.
class QueuedPacket final : public Request {
 public:
  QueuedPacket(Outbox& outbox, Peer& peer, Bytes header, IoSlice payload, Completion completion,
               const IoVec* result = nullptr)
      : Request(outbox, peer),
        bytes_(header.size() + payload.size),
        header_size_(header.size()),
        completion_(completion) {
    if (result != nullptr) result_ = *result;
    std::ranges::copy(header, bytes_.begin());
    payload.copy_to(bytes_.data() + header_size_);
    peer.copied_bytes += static_cast<uint32_t>(bytes_.size());
  }
  ~QueuedPacket() override { peer().copied_bytes -= static_cast<uint32_t>(bytes_.size()); }

  Step progress(Ep& ep) override {
    const Bytes header = Bytes(bytes_).first(header_size_);
    const IoVec payload(Bytes(bytes_).subspan(header_size_));
    const std::optional<Packet> packet = peer().withheld ? Packet::parse(header) : std::nullopt;
    if (packet && packet->header.type == PacketType::EagerOnly) {
      Outbox::hand_over(
          *this, std::make_unique<RendezvousSend>(outbox(), peer(), payload, packet->envelope(),
                                                  completion_, true));
      return Step::Finished;
    }
    const IoSlice all = IoSlice::all_of(payload);
    const bool sent = result_ ? outbox().send_for_ack(peer(), header, all, completion_, *result_)
                              : ep.send(header, all, completion_);
    return sent ? Step::Finished : Step::Blocked;
  }

  void fail(int error, int device_status) noexcept override {
    if (completion_.flags != 0) outbox().report_failure(peer(), completion_, error, device_status);
  }
  bool must_outlast_close() const override { return (completion_.flags & FI_COMPLETION) == 0; }
  bool is_unstarted() const override { return true; }
  const void* context() const override { return completion_.context; }

 private:
  std::vector<std::byte> bytes_;
  size_t header_size_;
  Completion completion_;
  std::optional<IoVec> result_;
};

// Sends an application's packet in its turn. With `result`, even an empty one, it is complete only
// when the peer answers. False if there is no room until after some progress.
inline bool send_or_queue(Outbox& outbox, Peer& peer, Bytes header, IoSlice payload,
                          Completion completion, const IoVec* result) {
  if (Outbox::is_clear(peer)) {
    // A full send queue pushes back on the caller; queueing would cost an allocation per message.
    return result != nullptr ? outbox.send_for_ack(peer, header, payload, completion, *result)
                             : peer.ep->send(header, payload, completion);
  }
  if (!Outbox::takes_more(peer, true)) return false;
  outbox.submit(std::make_unique<QueuedPacket>(outbox, peer, header, payload, completion, result));
  return true;
}

}  // namespace lazyverbs
