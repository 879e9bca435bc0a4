#include "rdm/send.hpp"

#include "rdm/rendezvous.hpp"
#include "rdm/select_protocol.hpp"

namespace lazyverbs {
namespace {

// One packet of an eager message. The last has the completion. False if there is no room.
bool send_eager_part(Sender& sender, Peer& peer, const Envelope& envelope, IoSlice part,
                     Completion comp, bool wants_ack) {
  const size_t size = part.list->size();
  const bool is_last = part.offset + part.size == size;
  const uint8_t flags = wants_ack ? Header::kWantsAck : 0;
  const PackedHeader header = part.offset != 0 ? PackedHeader({.type = PacketType::EagerMiddle})
                              : is_last ? PackedHeader(PacketType::EagerOnly, envelope, 0, flags)
                                        : PackedHeader(PacketType::EagerFirst, envelope,
                                                       static_cast<uint32_t>(size), flags);
  if (is_last && wants_ack) return sender.acks.send(peer, header.bytes(), part, comp);
  return peer.ep->send(header.bytes(), part, is_last ? comp : Completion());
}

// A message that goes without waiting for its receive, but not within its call.
class EagerSend final : public TxRequest {
 public:
  EagerSend(Sender& sender, Peer& peer, const SendArgs& message, bool copies, Completion comp,
            bool wants_ack)
      : TxRequest(sender, peer, message.payload, copies, comp),
        envelope_(message.envelope),
        // An Ack is only the peer's word that the device has read the buffer.
        desc_(copies || wants_ack || (message.flags & FI_HMEM) != 0 ? nullptr : message.desc),
        wants_ack_(wants_ack) {}

  Step progress(Ep& ep) override {
    const auto protocol =
        sent_ == 0 ? select_protocol(peer(), buffer_, 0) : SendProtocol::EagerMulti;
    if (protocol == SendProtocol::Rendezvous) {
      sender().hand_over(
          *this, make_rendezvous_send(sender(), peer(), buffer_, is_copy_, comp_, envelope_));
      return Step::Finished;
    }
    if (const int error = buffer_.has_device_part() ? copy_buffer() : 0)
      return fail(error, 0), Step::Finished;
    // The peer reads after this request has ended, and its copy with it.
    if (protocol == SendProtocol::EagerCma && !is_copy_)
      return send_cma(*ep.cma()) ? Step::Finished : Step::Blocked;
    do {
      const IoSlice part{&buffer_, sent_, std::min(kMaxPacketPayload, buffer_.size() - sent_),
                         desc_};
      if (!send_eager_part(sender(), peer(), envelope_, part, comp_, wants_ack_))
        return Step::Blocked;
      sent_ += part.size;
    } while (sent_ < buffer_.size());
    return Step::Finished;
  }
  bool is_unstarted() const override { return sent_ == 0; }

 private:
  bool send_cma(Cma& cma) {
    PackedHeader header(PacketType::EagerCma, envelope_, static_cast<uint32_t>(buffer_.size()));
    return cma.send_cma(header.append(buffer_.base()).bytes(), buffer_.run_at(0, buffer_.size()),
                        comp_);
  }

  Envelope envelope_;
  MrDesc desc_;
  bool wants_ack_;
  size_t sent_ = 0;
};

}  // namespace

std::optional<Protocol> send_message(Sender& sender, Peer& peer, const SendArgs& message) {
  const Completion comp = sender.reporter.completion_for(
      message.context, message.envelope.send_entry_flags() | (message.flags & FI_COMPLETION));
  // A completion level means nothing where nobody hears of the completion.
  const uint64_t level = comp.tracked() ? message.flags : 0;
  const bool wants_ack = (level & FI_DELIVERY_COMPLETE) != 0;
  const SendProtocol protocol = select_protocol(peer, message.payload, level);
  const bool is_one_copy = protocol == SendProtocol::EagerOnly && (message.flags & FI_HMEM) == 0;

  // A full send queue pushes back on the caller; queueing would cost an allocation per message.
  if (is_one_copy && peer.is_clear()) {
    const IoSlice all = IoSlice::all_of(message.payload);
    if (send_eager_part(sender, peer, message.envelope, all, comp, wants_ack))
      return Protocol::Eager;
    if (peer.may_push_back()) return std::nullopt;
  }
  const bool copies = is_one_copy || (message.flags & FI_INJECT) != 0;
  if (!Sender::takes_more(peer, copies)) return std::nullopt;
  if (protocol != SendProtocol::Rendezvous) {
    sender.submit(std::make_unique<EagerSend>(sender, peer, message, copies, comp, wants_ack));
    return Protocol::Eager;
  }
  sender.submit(make_rendezvous_send(sender, peer, message.payload, copies, comp, message.envelope,
                                     message.desc));
  return Protocol::Rendezvous;
}

}  // namespace lazyverbs
