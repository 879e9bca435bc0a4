#include "protocol/sender.hpp"

#include "base/settings.hpp"
#include "protocol/queued_packet.hpp"
#include "protocol/rendezvous_send.hpp"

namespace lazyverbs {
namespace {

// A message of a few packets, sent without waiting for its receive.
class StreamSend final : public Operation {
 public:
  StreamSend(Outbox& outbox, Peer& peer, const Outgoing& message, Receipt receipt, bool wants_ack)
      : Operation(outbox, peer),
        payload_(message.payload),
        label_(message.label),
        receipt_(receipt),
        wants_ack_(wants_ack) {}

  Step issue(Channel& channel) override {
    if (sent_ == 0 && peer().withheld) {
      Outbox::hand_over(*this, std::make_unique<RendezvousSend>(outbox(), peer(), payload_, label_,
                                                                receipt_, false));
      return Step::Finished;
    }
    if (sent_ == 0 && is_worth_lending() && channel.can_lend()) return lend(channel);
    while (sent_ < payload_.size()) {
      const IoSlice part{&payload_, sent_, std::min(kMaxPacketPayload, payload_.size() - sent_)};
      if (!send_part(channel, part)) return Step::Blocked;
      sent_ += part.size;
    }
    return Step::Finished;
  }

  void fail(int error, int device_status) noexcept override {
    outbox().report_failure(peer(), receipt_, error, device_status);
  }
  bool must_outlast_close() const override { return (receipt_.flags & FI_COMPLETION) == 0; }
  bool is_unstarted() const override { return sent_ == 0; }
  const void* context() const override { return receipt_.context; }

 private:
  // From 16 KiB on, one copy with a system call beats two without. The upper limit bounds what can
  // be on its way when the receiver throttles us.
  bool is_worth_lending() const {
    constexpr size_t kLeast = size_t{16} << 10;
    constexpr size_t kMost = size_t{256} << 10;
    const size_t size = payload_.size();
    return size >= kLeast && size <= kMost && payload_.first_size() == size;
  }

  Step lend(Channel& channel) {
    Preamble loan(PacketType::Loan, label_, static_cast<uint32_t>(payload_.size()));
    return channel.lend(loan.append(payload_.base()).bytes(), payload_.run_at(0, payload_.size()),
                        receipt_)
               ? Step::Finished
               : Step::Blocked;
  }

  bool send_part(Channel& channel, IoSlice part) {
    if (part.offset == 0) {
      const Preamble start(PacketType::Start, label_, static_cast<uint32_t>(payload_.size()),
                           wants_ack_ ? Header::kWantsAck : 0);
      return channel.send(start.bytes(), part, {});
    }
    const Preamble more({.type = PacketType::More});
    if (part.offset + part.size < payload_.size()) return channel.send(more.bytes(), part, {});
    return wants_ack_ ? outbox().send_for_ack(peer(), more.bytes(), part, receipt_)
                      : channel.send(more.bytes(), part, receipt_);
  }

  IoList payload_;
  Label label_;
  Receipt receipt_;
  bool wants_ack_;
  size_t sent_ = 0;
};

}  // namespace

std::optional<Protocol> send_message(Outbox& outbox, Peer& peer, const Outgoing& message) {
  const size_t size = message.payload.size();
  const Receipt receipt =
      outbox.receipt_for(message.context, FI_SEND | (message.label.flags & (FI_MSG | FI_TAGGED)) |
                                              (message.flags & FI_COMPLETION));
  // A completion level means nothing where nobody hears of the completion.
  const uint64_t level = receipt.tracked() ? message.flags : 0;
  const bool wants_ack = (level & FI_DELIVERY_COMPLETE) != 0;
  const bool eager = (level & FI_MATCH_COMPLETE) == 0 && !peer.withheld;

  if (eager && size <= kMaxPacketPayload) {
    static constexpr IoList kNoResult;
    const Preamble preamble(PacketType::Message, message.label, 0,
                            wants_ack ? Header::kWantsAck : 0);
    return if_accepted(
        send_or_queue(outbox, peer, preamble.bytes(), IoSlice::all_of(message.payload), receipt,
                      wants_ack ? &kNoResult : nullptr),
        Protocol::Eager);
  }
  if (!Outbox::takes_more(peer, (message.flags & FI_INJECT) != 0)) return std::nullopt;
  if (eager && size <= settings().eager_limit) {
    outbox.submit(std::make_unique<StreamSend>(outbox, peer, message, receipt, wants_ack));
    return Protocol::Eager;
  }
  outbox.submit(std::make_unique<RendezvousSend>(outbox, peer, message.payload, message.label,
                                                 receipt, (message.flags & FI_INJECT) != 0,
                                                 message.desc));
  return Protocol::Rendezvous;
}

}  // namespace lazyverbs
