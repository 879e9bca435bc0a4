#include "rdm/rendezvous_receive.hpp"

#include <new>

namespace lazyverbs {

RendezvousReceive::RendezvousReceive(Outbox& outbox, PostedReceives& receives,
                                     PostedReceive& receive, const Arrival& arrival,
                                     uint32_t sender_id)
    : Request(outbox, *arrival.source),
      receives_(receives),
      receive_(receive),
      arrival_(arrival),
      sender_id_(sender_id),
      wanted_(std::min(arrival.size, receive.buffer.size())) {}

// On a transport that copies by itself, a message within its first fragment needs no operation.
bool RendezvousReceive::finish_at_once(Outbox& outbox, PostedReceives& receives,
                                       PostedReceive& receive, const Arrival& arrival,
                                       uint32_t sender_id, RndvFrag first) {
  Peer& peer = *arrival.source;
  if (first.size == 0 || first.size != arrival.size || receive.buffer.first_size() < arrival.size) {
    return false;
  }
  const int error = peer.ep->read_cma(first.address, receive.buffer.run_at(0, first.size));
  if (error == -FI_EOPNOTSUPP || error == -FI_EPERM) return false;
  if (error == 0)
    outbox.send_control(peer, PackedHeader({.type = PacketType::Ats, .id = sender_id}));
  receives.finish(receive, arrival, error);
  return true;
}

void RendezvousReceive::begin(Outbox& outbox, PostedReceives& receives, PostedReceive& receive,
                              const Arrival& arrival, uint32_t sender_id, RndvFrag first) noexcept {
  Peer& peer = *arrival.source;
  try {
    if (finish_at_once(outbox, receives, receive, arrival, sender_id, first)) return;
    std::unique_ptr<RendezvousReceive> request(
        new RendezvousReceive(outbox, receives, receive, arrival, sender_id));
    if (request->advance(0) == Step::Finished) return;
    first.size = static_cast<uint32_t>(std::min<size_t>(first.size, request->wanted_));
    if (first.size < request->wanted_) {
      PackedHeader cts({.type = PacketType::Cts, .id = sender_id, .value = request->wanted_});
      outbox.send_control(peer, cts.append(request->id()));
    }
    if (first.size != 0) request->add_piece(first);
    outbox.adopt(std::move(request));
  } catch (const std::bad_alloc&) {
    // Only losing the Ep tells the sender.
    outbox.abort_for_memory(peer);
    receives.finish(receive, arrival, -FI_ENOMEM);
  }
}

void RendezvousReceive::add_piece(RndvFrag frag) {
  pieces_.push_back({{frag.address, frag.key}, promised_, frag.size});
  promised_ += frag.size;
  outbox().schedule(*this, Pending::Bulk);
}

Request::Step RendezvousReceive::progress(Ep& ep) {
  while (!pieces_.empty()) {
    if (reads_.full() || !Outbox::has_bulk_room(peer()) || !read_next(ep, pieces_.front())) {
      return Step::Blocked;
    }
    if (pieces_.front().size == 0) pieces_.pop_front();
  }
  return Step::Waiting;
}

bool RendezvousReceive::read_next(Ep& ep, Piece& piece) {
  MutableBytes into = receive_.buffer.run_at(piece.offset, std::min(piece.size, ep.max_transfer()));
  if (!next_memh_ && piece.offset >= unpinnable_end_ && into.size() > kMaxPacketPayload) {
    if (auto memh = ep.reg(into, RegFor::Receiving, receive_.described_by())) {
      next_memh_ = memh.take();
    } else {
      unpinnable_end_ = piece.offset + into.size();
    }
  }
  if (!next_memh_) into = into.first(std::min(into.size(), kMaxPacketPayload));
  if (!Outbox::post_bulk(peer(), this, into.size(), [&](Completion completion) {
        return ep.get(into, next_memh_ ? &*next_memh_ : nullptr, piece.from, completion);
      })) {
    return false;
  }
  piece.from.address += into.size();
  piece.offset += into.size();
  piece.size -= into.size();
  reads_.push_back({std::exchange(next_memh_, std::nullopt).value_or(MemHandle()), into.size(),
                    piece.size == 0});
  return true;
}

Request::Step RendezvousReceive::on_completion() {
  const size_t size = reads_.front().size;
  if (reads_.pop_front().ends_frag && promised_ < wanted_) {
    outbox().send_control(peer(), PackedHeader({.type = PacketType::RndvAck, .id = sender_id_}));
  }
  return advance(size);
}

Request::Step RendezvousReceive::on_packet(Packet& packet) {
  const size_t room = wanted_ - promised_;
  if (packet.header.type == PacketType::RndvData) {
    if (packet.body.empty() || packet.body.size() > room) return Step::Malformed;
    receive_.buffer.write(promised_, packet.body);
    promised_ += packet.body.size();
    return advance(packet.body.size());
  }
  RndvFrag frag;
  if (packet.header.type != PacketType::RndvFrag || !packet.take(frag) || frag.size == 0 ||
      frag.size > room || pieces_.full()) {
    return Step::Malformed;
  }
  add_piece(frag);
  return Step::Waiting;
}

Request::Step RendezvousReceive::advance(size_t bytes) {
  arrived_ += bytes;
  if (arrived_ < wanted_) return Step::Waiting;
  outbox().send_control(peer(), PackedHeader({.type = PacketType::Ats, .id = sender_id_}));
  receives_.finish(receive_, arrival_);
  return Step::Finished;
}

void RendezvousReceive::fail(int error, int /*device_status*/) noexcept {
  receives_.finish(receive_, arrival_, error);
}

}  // namespace lazyverbs
