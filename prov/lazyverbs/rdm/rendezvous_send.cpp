#include "rdm/rendezvous.hpp"

namespace lazyverbs {
namespace {

class RendezvousSend final : public TxRequest {
 public:
  RendezvousSend(Sender& sender, Peer& peer, const IoVec& payload, bool copies, Completion comp,
                 const Envelope& envelope, MrDesc desc)
      : TxRequest(sender, peer, payload, copies, comp),
        envelope_(envelope),
        bulk_(buffer_, RegFor::RemoteReading, desc) {}
  ~RendezvousSend() override { sender().rts_pin_budget += pinned_for_rts_; }

  Step progress(Ep& ep) override {
    if (state_ == State::RtsSent) return supply(ep);
    if (!peer().withheld) return send_rts(ep);
    if (state_ == State::New) return withhold();
    return peer().withheld->listing != 0 ? list(ep) : send_rts(ep);
  }

  Step on_packet(Packet& packet) override {
    if (state_ == State::New) return Step::Malformed;
    // An answer to its listing takes it out of the withheld messages.
    if (std::exchange(state_, State::RtsSent) == State::Withheld) ListNode<InPending>::detach();
    switch (packet.header.type) {
      case PacketType::Held:
        break;
      case PacketType::Cts:
        if (std::exchange(has_cts_, true) || packet.header.value > buffer_.size() ||
            !packet.take(receiver_id_)) {
          return Step::Malformed;
        }
        wanted_ = packet.header.value;
        break;
      case PacketType::RndvAck:
        if (exposed_.empty()) return Step::Malformed;
        exposed_.pop_front();
        break;
      case PacketType::Ats:
        // The peer loses its access before the application has its buffer back.
        while (!exposed_.empty()) exposed_.pop_front();
        bulk_.reset();
        sender().reporter.complete(comp_);
        return Step::Finished;
      default:
        return Step::Malformed;
    }
    if (supplied_ < wanted_) sender().arbiter.schedule(*this, Pending::Bulk);
    return Step::Waiting;
  }

  bool must_outlast_close() const override { return is_copy_ && TxRequest::must_outlast_close(); }
  bool holds_up_fence() const override { return true; }
  bool has_exposed(AddressRange range) const override {
    for (size_t offset = 0; offset < supplied_;) {
      const Bytes run = buffer_.run_at(offset, supplied_ - offset);
      if (!is_device_address(run.data()) && AddressRange::of(run).contains(range)) return true;
      offset += run.size();
    }
    for (size_t i = 0; i < exposed_.size(); ++i) {
      const StagedPiece* piece = exposed_[i].staged.get();
      if (piece != nullptr &&
          AddressRange::of({piece->memory.get(), piece->bytes.size()}).contains(range))
        return true;
    }
    return false;
  }

  bool is_unstarted() const override { return state_ == State::New; }

 private:
  enum class State : uint8_t { New, Withheld, RtsSent };

  // It may wait long, so it gives up what it has pinned for an RTS that found no room.
  Step withhold() {
    bulk_.reset();
    sender().rts_pin_budget += std::exchange(pinned_for_rts_, 0);
    state_ = State::Withheld;
    return Step::Withheld;
  }

  Step list(Ep& ep) {
    Withheld& withheld = *peer().withheld;
    PackedHeader header(PacketType::Listed, envelope_, id());
    header.append(ListedBody{buffer_.size(), withheld.listing, &withheld.queued.back() == this});
    return ep.send(header.bytes(), {}, {}) ? Step::Listed : Step::Blocked;
  }

  Step send_rts(Ep& ep) {
    // A flooded receiver may leave thousands unmatched, and each would keep its first piece pinned.
    if (pinned_for_rts_ == 0 && buffer_.size() != 0 && state_ == State::New &&
        sender().rts_pin_budget > 0) {
      const size_t size = bulk_.cut(ep, 0, buffer_.size());
      if (bulk_.memh() != nullptr && !bulk_.stages(ep, 0, size))
        pinned_for_rts_ = static_cast<ssize_t>(size);
      sender().rts_pin_budget -= pinned_for_rts_;
    }
    const RndvFrag first = pinned_for_rts_ != 0
                               ? frag_of(buffer_.run_at(0, static_cast<size_t>(pinned_for_rts_)))
                               : RndvFrag();
    PackedHeader header(PacketType::Rts, envelope_, id());
    if (!ep.send(header.append(RtsBody{buffer_.size(), first}).bytes(), {}, {}))
      return Step::Blocked;
    state_ = State::RtsSent;
    supplied_ = first.size;
    if (first.size != 0) exposed_.push_back(bulk_.take());
    bulk_.reset();
    return Step::Waiting;
  }

  Step supply(Ep& ep) {
    while (supplied_ < wanted_ && !exposed_.full()) {
      const size_t size = bulk_.cut(ep, supplied_, wanted_ - supplied_);
      // Reading the device is wasted if its bytes cannot go yet.
      if (bulk_.memh() == nullptr && !has_bulk_room(peer())) return Step::Blocked;
      const std::optional<IoSlice> piece = bulk_.bytes_for(ep, supplied_, size);
      if (!piece) return Step::Blocked;

      if (bulk_.memh() != nullptr) {
        PackedHeader header({.type = PacketType::RndvFrag, .id = receiver_id_});
        if (!ep.send(header.append(frag_of(piece->run())).bytes(), {}, {})) return Step::Blocked;
        exposed_.push_back(bulk_.take());
      } else {
        const PackedHeader header({.type = PacketType::RndvData, .id = receiver_id_});
        const auto send_copy = [&](Completion each) {
          return ep.send(header.bytes(), *piece, each);
        };
        if (!post_bulk(peer(), nullptr, size, send_copy)) return Step::Blocked;
      }
      supplied_ += size;
    }
    return Step::Waiting;
  }

  // For the piece that has been cut and registered.
  RndvFrag frag_of(Bytes piece) const {
    return {bulk_.memh()->remote_address(piece.data()), bulk_.memh()->remote_key(),
            static_cast<uint32_t>(piece.size())};
  }

  Envelope envelope_;
  BulkTransfer bulk_;
  State state_ = State::New;
  bool has_cts_ = false;
  uint32_t receiver_id_ = 0;
  ssize_t pinned_for_rts_ = 0;
  // The receiver has been told about the bytes below supplied_, and asked for those below wanted_.
  size_t supplied_ = 0;
  size_t wanted_ = 0;
  Ring<PostedPiece, kFragWindow> exposed_;
};

}  // namespace

std::unique_ptr<Request> make_rendezvous_send(Sender& sender, Peer& peer, const IoVec& payload,
                                              bool copies, Completion comp,
                                              const Envelope& envelope, MrDesc desc) {
  return std::make_unique<RendezvousSend>(sender, peer, payload, copies, comp, envelope, desc);
}

}  // namespace lazyverbs
