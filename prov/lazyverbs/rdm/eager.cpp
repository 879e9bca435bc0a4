#include "rdm/eager.hpp"

#include "rdm/queued_packet.hpp"
#include "rdm/rendezvous_send.hpp"
#include "util/settings.hpp"

namespace lazyverbs {
namespace {

// A message of a few packets, sent without waiting for its receive.
class EagerSend final : public Request {
 public:
  EagerSend(Outbox& outbox, Peer& peer, const SendArgs& message, Completion completion,
            bool wants_ack)
      : Request(outbox, peer),
        payload_(message.payload),
        envelope_(message.envelope),
        completion_(completion),
        wants_ack_(wants_ack) {}

  Step progress(Ep& ep) override {
    if (sent_ == 0 && peer().withheld) {
      Outbox::hand_over(*this, std::make_unique<RendezvousSend>(outbox(), peer(), payload_,
                                                                envelope_, completion_, false));
      return Step::Finished;
    }
    if (sent_ == 0 && is_worth_cma() && ep.can_send_cma()) return send_cma(ep);
    while (sent_ < payload_.size()) {
      const IoSlice part{&payload_, sent_, std::min(kMaxPacketPayload, payload_.size() - sent_)};
      if (!send_part(ep, part)) return Step::Blocked;
      sent_ += part.size;
    }
    return Step::Finished;
  }

  void fail(int error, int device_status) noexcept override {
    outbox().report_failure(peer(), completion_, error, device_status);
  }
  bool must_outlast_close() const override { return (completion_.flags & FI_COMPLETION) == 0; }
  bool is_unstarted() const override { return sent_ == 0; }
  const void* context() const override { return completion_.context; }

 private:
  // From 16 KiB on, one copy with a system call beats two without. The upper limit bounds what can
  // be on its way when the receiver throttles us.
  bool is_worth_cma() const {
    constexpr size_t kLeast = size_t{16} << 10;
    constexpr size_t kMost = size_t{256} << 10;
    const size_t size = payload_.size();
    return size >= kLeast && size <= kMost && payload_.first_size() == size;
  }

  Step send_cma(Ep& ep) {
    PackedHeader request(PacketType::EagerCma, envelope_, static_cast<uint32_t>(payload_.size()));
    return ep.send_cma(request.append(payload_.base()).bytes(), payload_.run_at(0, payload_.size()),
                       completion_)
               ? Step::Finished
               : Step::Blocked;
  }

  bool send_part(Ep& ep, IoSlice part) {
    if (part.offset == 0) {
      const PackedHeader start(PacketType::EagerFirst, envelope_,
                               static_cast<uint32_t>(payload_.size()),
                               wants_ack_ ? Header::kWantsAck : 0);
      return ep.send(start.bytes(), part, {});
    }
    const PackedHeader more({.type = PacketType::EagerMiddle});
    if (part.offset + part.size < payload_.size()) return ep.send(more.bytes(), part, {});
    return wants_ack_ ? outbox().send_for_ack(peer(), more.bytes(), part, completion_)
                      : ep.send(more.bytes(), part, completion_);
  }

  IoVec payload_;
  Envelope envelope_;
  Completion completion_;
  bool wants_ack_;
  size_t sent_ = 0;
};

}  // namespace

std::optional<Protocol> send_message(Outbox& outbox, Peer& peer, const SendArgs& message) {
  const size_t size = message.payload.size();
  const Completion completion = outbox.completion_for(
      message.context,
      FI_SEND | (message.envelope.flags & (FI_MSG | FI_TAGGED)) | (message.flags & FI_COMPLETION));
  // A completion level means nothing where nobody hears of the completion.
  const uint64_t level = completion.tracked() ? message.flags : 0;
  const bool wants_ack = (level & FI_DELIVERY_COMPLETE) != 0;
  const bool eager = (level & FI_MATCH_COMPLETE) == 0 && !peer.withheld;

  if (eager && size <= kMaxPacketPayload) {
    static constexpr IoVec kNoResult;
    const PackedHeader header(PacketType::EagerOnly, message.envelope, 0,
                              wants_ack ? Header::kWantsAck : 0);
    return if_accepted(send_or_queue(outbox, peer, header.bytes(), IoSlice::all_of(message.payload),
                                     completion, wants_ack ? &kNoResult : nullptr),
                       Protocol::Eager);
  }
  if (!Outbox::takes_more(peer, (message.flags & FI_INJECT) != 0)) return std::nullopt;
  if (eager && size <= settings().eager_limit) {
    outbox.submit(std::make_unique<EagerSend>(outbox, peer, message, completion, wants_ack));
    return Protocol::Eager;
  }
  outbox.submit(std::make_unique<RendezvousSend>(outbox, peer, message.payload, message.envelope,
                                                 completion, (message.flags & FI_INJECT) != 0,
                                                 message.desc));
  return Protocol::Rendezvous;
}

}  // namespace lazyverbs
