#include "protocol/rendezvous_receive.hpp"

#include <new>

namespace lazyverbs {

RendezvousReceive::RendezvousReceive(Outbox& outbox, PostedReceives& receives,
                                     PostedReceive& receive, const Arrival& arrival,
                                     uint32_t sender_id)
    : Operation(outbox, *arrival.source),
      receives_(receives),
      receive_(receive),
      arrival_(arrival),
      sender_id_(sender_id),
      wanted_(std::min(arrival.size, receive.buffer.size())) {}

// On a link that copies by itself, a message within its first grant needs no operation.
bool RendezvousReceive::finish_at_once(Outbox& outbox, PostedReceives& receives,
                                       PostedReceive& receive, const Arrival& arrival,
                                       uint32_t sender_id, Grant first) {
  Peer& peer = *arrival.source;
  if (first.size == 0 || first.size != arrival.size || receive.buffer.first_size() < arrival.size) {
    return false;
  }
  const int error = peer.channel->borrow(first.address, receive.buffer.run_at(0, first.size));
  if (error == -FI_EOPNOTSUPP || error == -FI_EPERM) return false;
  if (error == 0) outbox.send_control(peer, Preamble({.type = PacketType::Done, .id = sender_id}));
  receives.finish(receive, arrival, error);
  return true;
}

void RendezvousReceive::begin(Outbox& outbox, PostedReceives& receives, PostedReceive& receive,
                              const Arrival& arrival, uint32_t sender_id, Grant first) noexcept {
  Peer& peer = *arrival.source;
  try {
    if (finish_at_once(outbox, receives, receive, arrival, sender_id, first)) return;
    std::unique_ptr<RendezvousReceive> operation(
        new RendezvousReceive(outbox, receives, receive, arrival, sender_id));
    if (operation->advance(0) == Step::Finished) return;
    first.size = static_cast<uint32_t>(std::min<size_t>(first.size, operation->wanted_));
    if (first.size < operation->wanted_) {
      Preamble pull({.type = PacketType::Pull, .id = sender_id, .value = operation->wanted_});
      outbox.send_control(peer, pull.append(operation->id()));
    }
    if (first.size != 0) operation->add_piece(first);
    outbox.adopt(std::move(operation));
  } catch (const std::bad_alloc&) {
    // Only losing the channel tells the sender.
    outbox.abort_for_memory(peer);
    receives.finish(receive, arrival, -FI_ENOMEM);
  }
}

void RendezvousReceive::add_piece(Grant grant) {
  pieces_.push_back({{grant.address, grant.key}, promised_, grant.size});
  promised_ += grant.size;
  outbox().schedule(*this, Lane::Bulk);
}

Operation::Step RendezvousReceive::issue(Channel& channel) {
  while (!pieces_.empty()) {
    if (reads_.full() || !Outbox::has_bulk_room(peer()) || !read_next(channel, pieces_.front())) {
      return Step::Blocked;
    }
    if (pieces_.front().size == 0) pieces_.pop_front();
  }
  return Step::Waiting;
}

bool RendezvousReceive::read_next(Channel& channel, Piece& piece) {
  MutableBytes into =
      receive_.buffer.run_at(piece.offset, std::min(piece.size, channel.max_transfer()));
  if (!next_pin_ && piece.offset >= unpinnable_end_ && into.size() > kMaxPacketPayload) {
    if (auto pin = channel.pin(into, PinFor::Receiving, receive_.described_by())) {
      next_pin_ = pin.take();
    } else {
      unpinnable_end_ = piece.offset + into.size();
    }
  }
  if (!next_pin_) into = into.first(std::min(into.size(), kMaxPacketPayload));
  if (!Outbox::post_bulk(peer(), this, into.size(), [&](Receipt receipt) {
        return channel.read(into, next_pin_ ? &*next_pin_ : nullptr, piece.from, receipt);
      })) {
    return false;
  }
  piece.from.address += into.size();
  piece.offset += into.size();
  piece.size -= into.size();
  reads_.push_back(
      {std::exchange(next_pin_, std::nullopt).value_or(Pin()), into.size(), piece.size == 0});
  return true;
}

Operation::Step RendezvousReceive::on_receipt() {
  const size_t size = reads_.front().size;
  if (reads_.pop_front().ends_grant && promised_ < wanted_) {
    outbox().send_control(peer(), Preamble({.type = PacketType::Release, .id = sender_id_}));
  }
  return advance(size);
}

Operation::Step RendezvousReceive::on_packet(Packet& packet) {
  const size_t room = wanted_ - promised_;
  if (packet.header.type == PacketType::Data) {
    if (packet.body.empty() || packet.body.size() > room) return Step::Malformed;
    receive_.buffer.write(promised_, packet.body);
    promised_ += packet.body.size();
    return advance(packet.body.size());
  }
  Grant grant;
  if (packet.header.type != PacketType::Grant || !packet.take(grant) || grant.size == 0 ||
      grant.size > room || pieces_.full()) {
    return Step::Malformed;
  }
  add_piece(grant);
  return Step::Waiting;
}

Operation::Step RendezvousReceive::advance(size_t bytes) {
  arrived_ += bytes;
  if (arrived_ < wanted_) return Step::Waiting;
  outbox().send_control(peer(), Preamble({.type = PacketType::Done, .id = sender_id_}));
  receives_.finish(receive_, arrival_);
  return Step::Finished;
}

void RendezvousReceive::fail(int error, int /*device_status*/) noexcept {
  receives_.finish(receive_, arrival_, error);
}

}  // namespace lazyverbs
