#include "rdm/rendezvous_send.hpp"

#include "util/settings.hpp"

namespace lazyverbs {

RendezvousSend::RendezvousSend(Outbox& outbox, Peer& peer, const IoVec& payload,
                               const Envelope& envelope, Completion completion, bool copy,
                               MrDesc desc)
    : Request(outbox, peer),
      payload_(payload),
      envelope_(envelope),
      completion_(completion),
      desc_(desc),
      copied_(copy) {
  if (!copy) return;
  copy_.resize(payload.size());
  payload.read(0, copy_);
  payload_ = IoVec(copy_);
  peer.copied_bytes += static_cast<uint32_t>(copy_.size());
}

RendezvousSend::~RendezvousSend() {
  peer().copied_bytes -= static_cast<uint32_t>(copy_.size());
  outbox().note_pinned_for_rts(-pinned_for_rts_);
}

Request::Step RendezvousSend::progress(Ep& ep) {
  if (state_ == State::RtsSent) return supply(ep);
  if (!peer().withheld) return send_rts(ep);
  if (state_ == State::New) return withhold();
  return peer().withheld->listing != 0 ? list(ep) : send_rts(ep);
}

// It may wait long, so it gives up a pin from an RTS that found no room.
Request::Step RendezvousSend::withhold() {
  while (!memhs_.empty()) memhs_.pop_front();
  outbox().note_pinned_for_rts(-std::exchange(pinned_for_rts_, 0));
  next_frag_ = {};
  copy_end_ = 0;
  state_ = State::Withheld;
  return Step::Withheld;
}

Request::Step RendezvousSend::list(Ep& ep) {
  Withheld& withheld = *peer().withheld;
  PackedHeader header(PacketType::Listed, envelope_, id());
  header.append(ListedBody{payload_.size(), withheld.listing, &withheld.queued.back() == this});
  return ep.send(header.bytes(), {}, {}) ? Step::Listed : Step::Blocked;
}

void RendezvousSend::prepare_piece(Ep& ep, size_t end) {
  const size_t limit = std::min({end - supplied_, settings().rndv_chunk, ep.max_transfer()});
  const MutableBytes piece = payload_.run_at(supplied_, limit);
  // Copying one packet costs less than registering it.
  auto memh = piece.size() > kMaxPacketPayload || limit < end - supplied_
                  ? ep.reg(piece, RegFor::RemoteReading, desc_)
                  : Failure{-FI_EMSGSIZE};
  if (!memh) {
    copy_end_ = supplied_ + piece.size();
    return;
  }
  next_frag_ = {reinterpret_cast<uintptr_t>(piece.data()), memh->remote_key(),
                static_cast<uint32_t>(piece.size())};
  memhs_.push_back(memh.take());
}

Request::Step RendezvousSend::send_rts(Ep& ep) {
  // A flooded receiver may leave thousands of RTSs unmatched, and each would hold its pin.
  if (memhs_.empty() && copy_end_ == 0 && payload_.size() != 0 && state_ == State::New &&
      outbox().may_pin_for_rts()) {
    prepare_piece(ep, payload_.size());
    pinned_for_rts_ = next_frag_.size;
    outbox().note_pinned_for_rts(pinned_for_rts_);
  }
  PackedHeader header(PacketType::Rts, envelope_, id());
  header.append(RtsBody{payload_.size(), next_frag_});
  if (!ep.send(header.bytes(), {}, {})) return Step::Blocked;
  state_ = State::RtsSent;
  supplied_ = std::exchange(next_frag_, {}).size;
  copy_end_ = 0;
  return Step::Waiting;
}

bool RendezvousSend::send_copy(Ep& ep) {
  const IoSlice part{&payload_, supplied_, std::min(kMaxPacketPayload, copy_end_ - supplied_)};
  const PackedHeader header({.type = PacketType::RndvData, .id = receiver_id_});
  const bool sent = Outbox::post_bulk(peer(), nullptr, part.size, [&](Completion completion) {
    return ep.send(header.bytes(), part, completion);
  });
  if (sent) supplied_ += part.size;
  return sent;
}

Request::Step RendezvousSend::supply(Ep& ep) {
  while (supplied_ < wanted_) {
    if (supplied_ < copy_end_) {
      if (!send_copy(ep)) return Step::Blocked;
    } else if (next_frag_.size != 0) {
      PackedHeader header({.type = PacketType::RndvFrag, .id = receiver_id_});
      if (!ep.send(header.append(next_frag_).bytes(), {}, {})) return Step::Blocked;
      supplied_ += std::exchange(next_frag_, {}).size;
    } else if (memhs_.full()) {
      break;
    } else {
      prepare_piece(ep, wanted_);
    }
  }
  return Step::Waiting;
}

Request::Step RendezvousSend::on_packet(Packet& packet) {
  if (state_ == State::New) return Step::Malformed;
  // An answer to its listing takes it out of the withheld messages.
  if (std::exchange(state_, State::RtsSent) == State::Withheld) ListNode<InPending>::detach();
  switch (packet.header.type) {
    case PacketType::Held:
      break;
    case PacketType::Cts:
      if (std::exchange(has_cts_, true) || packet.header.value > payload_.size() ||
          !packet.take(receiver_id_)) {
        return Step::Malformed;
      }
      wanted_ = packet.header.value;
      break;
    case PacketType::RndvAck:
      if (memhs_.empty()) return Step::Malformed;
      memhs_.pop_front();
      break;
    case PacketType::Ats:
      // The peer loses its access before the application has its buffer back.
      while (!memhs_.empty()) memhs_.pop_front();
      outbox().complete(completion_);
      return Step::Finished;
    default:
      return Step::Malformed;
  }
  if (supplied_ < wanted_) outbox().schedule(*this, Pending::Bulk);
  return Step::Waiting;
}

bool RendezvousSend::has_exposed(AddressRange range) const {
  for (size_t offset = 0; offset < supplied_;) {
    const Bytes run = payload_.run_at(offset, supplied_ - offset);
    if (AddressRange::of(run).contains(range)) return true;
    offset += run.size();
  }
  return false;
}

void RendezvousSend::fail(int error, int device_status) noexcept {
  outbox().report_failure(peer(), completion_, error, device_status);
}

}  // namespace lazyverbs
