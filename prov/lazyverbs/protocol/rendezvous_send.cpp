#include "protocol/rendezvous_send.hpp"

#include "base/settings.hpp"

namespace lazyverbs {

RendezvousSend::RendezvousSend(Outbox& outbox, Peer& peer, const IoList& payload,
                               const Label& label, Receipt receipt, bool copy, MrDesc desc)
    : Operation(outbox, peer),
      payload_(payload),
      label_(label),
      receipt_(receipt),
      desc_(desc),
      copied_(copy) {
  if (!copy) return;
  copy_.resize(payload.size());
  payload.read(0, copy_);
  payload_ = IoList(copy_);
  peer.copied_bytes += static_cast<uint32_t>(copy_.size());
}

RendezvousSend::~RendezvousSend() {
  peer().copied_bytes -= static_cast<uint32_t>(copy_.size());
  outbox().note_pinned_for_offer(-pinned_for_offer_);
}

Operation::Step RendezvousSend::issue(Channel& channel) {
  if (state_ == State::Offered) return supply(channel);
  if (!peer().withheld) return offer(channel);
  if (state_ == State::New) return withhold();
  return peer().withheld->listing != 0 ? list(channel) : offer(channel);
}

// It may wait long, so it gives up a pin from an offer that found no room.
Operation::Step RendezvousSend::withhold() {
  while (!pins_.empty()) pins_.pop_front();
  outbox().note_pinned_for_offer(-std::exchange(pinned_for_offer_, 0));
  next_grant_ = {};
  copy_end_ = 0;
  state_ = State::Withheld;
  return Step::Withheld;
}

Operation::Step RendezvousSend::list(Channel& channel) {
  Withheld& withheld = *peer().withheld;
  Preamble preamble(PacketType::Listed, label_, id());
  preamble.append(ListedBody{payload_.size(), withheld.listing, &withheld.queued.back() == this});
  return channel.send(preamble.bytes(), {}, {}) ? Step::Listed : Step::Blocked;
}

void RendezvousSend::prepare_piece(Channel& channel, size_t end) {
  const size_t limit = std::min({end - supplied_, settings().rndv_chunk, channel.max_transfer()});
  const MutableBytes piece = payload_.run_at(supplied_, limit);
  // Copying one packet costs less than registering it.
  auto pin = piece.size() > kMaxPacketPayload || limit < end - supplied_
                 ? channel.pin(piece, PinFor::RemoteReading, desc_)
                 : Failure{-FI_EMSGSIZE};
  if (!pin) {
    copy_end_ = supplied_ + piece.size();
    return;
  }
  next_grant_ = {reinterpret_cast<uintptr_t>(piece.data()), pin->remote_key(),
                 static_cast<uint32_t>(piece.size())};
  pins_.push_back(pin.take());
}

Operation::Step RendezvousSend::offer(Channel& channel) {
  // A flooded receiver may leave thousands of offers unmatched, and each would hold its pin.
  if (pins_.empty() && copy_end_ == 0 && payload_.size() != 0 && state_ == State::New &&
      outbox().may_pin_for_offer()) {
    prepare_piece(channel, payload_.size());
    pinned_for_offer_ = next_grant_.size;
    outbox().note_pinned_for_offer(pinned_for_offer_);
  }
  Preamble preamble(PacketType::Offer, label_, id());
  preamble.append(OfferBody{payload_.size(), next_grant_});
  if (!channel.send(preamble.bytes(), {}, {})) return Step::Blocked;
  state_ = State::Offered;
  supplied_ = std::exchange(next_grant_, {}).size;
  copy_end_ = 0;
  return Step::Waiting;
}

bool RendezvousSend::send_copy(Channel& channel) {
  const IoSlice part{&payload_, supplied_, std::min(kMaxPacketPayload, copy_end_ - supplied_)};
  const Preamble preamble({.type = PacketType::Data, .id = receiver_id_});
  const bool sent = Outbox::post_bulk(peer(), nullptr, part.size, [&](Receipt receipt) {
    return channel.send(preamble.bytes(), part, receipt);
  });
  if (sent) supplied_ += part.size;
  return sent;
}

Operation::Step RendezvousSend::supply(Channel& channel) {
  while (supplied_ < wanted_) {
    if (supplied_ < copy_end_) {
      if (!send_copy(channel)) return Step::Blocked;
    } else if (next_grant_.size != 0) {
      Preamble preamble({.type = PacketType::Grant, .id = receiver_id_});
      if (!channel.send(preamble.append(next_grant_).bytes(), {}, {})) return Step::Blocked;
      supplied_ += std::exchange(next_grant_, {}).size;
    } else if (pins_.full()) {
      break;
    } else {
      prepare_piece(channel, wanted_);
    }
  }
  return Step::Waiting;
}

Operation::Step RendezvousSend::on_packet(Packet& packet) {
  if (state_ == State::New) return Step::Malformed;
  // An answer to its listing takes it out of the withheld messages.
  if (std::exchange(state_, State::Offered) == State::Withheld) ListNode<InLane>::detach();
  switch (packet.header.type) {
    case PacketType::Held:
      break;
    case PacketType::Pull:
      if (std::exchange(pulled_, true) || packet.header.value > payload_.size() ||
          !packet.take(receiver_id_)) {
        return Step::Malformed;
      }
      wanted_ = packet.header.value;
      break;
    case PacketType::Release:
      if (pins_.empty()) return Step::Malformed;
      pins_.pop_front();
      break;
    case PacketType::Done:
      // The peer loses its access before the application has its buffer back.
      while (!pins_.empty()) pins_.pop_front();
      outbox().complete(receipt_);
      return Step::Finished;
    default:
      return Step::Malformed;
  }
  if (supplied_ < wanted_) outbox().schedule(*this, Lane::Bulk);
  return Step::Waiting;
}

bool RendezvousSend::has_granted(AddressRange range) const {
  for (size_t offset = 0; offset < supplied_;) {
    const Bytes run = payload_.run_at(offset, supplied_ - offset);
    if (AddressRange::of(run).contains(range)) return true;
    offset += run.size();
  }
  return false;
}

void RendezvousSend::fail(int error, int device_status) noexcept {
  outbox().report_failure(peer(), receipt_, error, device_status);
}

}  // namespace lazyverbs
