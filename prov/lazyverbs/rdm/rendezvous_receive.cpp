#include "rdm/rendezvous.hpp"
#include "verbs/device_copier.hpp"

namespace lazyverbs {
namespace {

class RendezvousReceive final : public Request {
 public:
  RendezvousReceive(Sender& sender, PostedReceives& receives, PostedReceive& receive,
                    const Arrival& arrival, uint32_t sender_id)
      : Request(sender, *arrival.source),
        receives_(receives),
        receive_(receive),
        arrival_(arrival),
        sender_id_(sender_id),
        wanted_(std::min(arrival.size, receive.buffer.size())),
        bulk_(receive.buffer, RegFor::Receiving, receive.described_by()) {}

  Step start(RndvFrag first) {
    if (wanted_ == 0) return advance(0);
    first.size = static_cast<uint32_t>(std::min<size_t>(first.size, wanted_));
    if (first.size < wanted_) {
      PackedHeader cts({.type = PacketType::Cts, .id = sender_id_, .value = wanted_});
      sender().send_control(peer(), cts.append(id()));
    }
    if (first.size != 0) add_piece(first);
    return Step::Waiting;
  }

  Step progress(Ep& ep) override {
    while (!pieces_.empty()) {
      if (reads_.full() || !has_bulk_room(peer()) || !read_next(ep, pieces_.front())) {
        return Step::Blocked;
      }
      if (pieces_.front().size == 0) pieces_.pop_front();
    }
    return Step::Waiting;
  }

  Step on_completion() override {
    const size_t size = reads_.front().size;
    if (copy_error_ == 0) copy_error_ = bulk_.finish(reads_.front().piece);
    if (reads_.pop_front().ends_frag && promised_ < wanted_) {
      sender().send_control(peer(), PackedHeader({.type = PacketType::RndvAck, .id = sender_id_}));
    }
    return advance(size);
  }

  Step on_packet(Packet& packet) override {
    const size_t room = wanted_ - promised_;
    if (packet.header.type == PacketType::RndvData) {
      if (packet.body.empty() || packet.body.size() > room) return Step::Malformed;
      if (copy_error_ == 0) copy_error_ = write_parts(receive_.buffer, promised_, packet.body);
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

  uint64_t direction() const override { return FI_RECV; }

  void fail(int error, int /*device_status*/) noexcept override {
    receives_.finish(receive_, arrival_, error);
  }

 private:
  // What is left to read of a fragment.
  struct Piece {
    RemoteMemory from;
    size_t offset;
    size_t size;
  };
  struct Read {
    PostedPiece piece;
    size_t size = 0;
    bool ends_frag = false;
  };

  void add_piece(RndvFrag frag) {
    pieces_.push_back({{frag.address, frag.key}, promised_, frag.size});
    promised_ += frag.size;
    sender().arbiter.schedule(*this, Pending::Bulk);
  }

  bool read_next(Ep& ep, Piece& piece) {
    const auto bytes = bulk_.bytes_for(ep, piece.offset, bulk_.cut(ep, piece.offset, piece.size));
    if (!bytes) return false;
    const MutableBytes into = bytes->run();
    const auto read = [&](Completion each) {
      return ep.get_exposed(into, bulk_.memh(), piece.from, each);
    };
    if (!post_bulk(peer(), this, into.size(), read)) return false;
    piece.from.address += into.size();
    piece.offset += into.size();
    piece.size -= into.size();
    reads_.push_back({bulk_.take(), into.size(), piece.size == 0});
    return true;
  }

  Step advance(size_t bytes) {
    arrived_ += bytes;
    if (arrived_ < wanted_) return Step::Waiting;
    sender().send_control(peer(), PackedHeader({.type = PacketType::Ats, .id = sender_id_}));
    receives_.finish(receive_, arrival_, copy_error_);
    return Step::Finished;
  }

  PostedReceives& receives_;
  PostedReceive& receive_;
  Arrival arrival_;
  uint32_t sender_id_;
  size_t wanted_;
  // The sender has exposed or sent the bytes below promised_.
  size_t promised_ = 0;
  size_t arrived_ = 0;
  // Some bytes did not reach device memory. The sender need not know.
  int copy_error_ = 0;
  BulkTransfer bulk_;
  Ring<Piece, kFragWindow> pieces_;
  Ring<Read, 16> reads_;
};

}  // namespace

void begin_rendezvous_receive(Sender& sender, PostedReceives& receives, PostedReceive& receive,
                              const Arrival& arrival, uint32_t sender_id, RndvFrag first) noexcept
    try {
  Peer& peer = *arrival.source;
  // With CMA, a message within its first fragment needs no request.
  if (Cma* cma = peer.ep->cma(); cma != nullptr && first.size != 0 && first.size == arrival.size &&
                                 receive.buffer.first_size() >= arrival.size &&
                                 !receive.has_device_part()) {
    const int error = cma->read_cma(first.address, receive.buffer.run_at(0, first.size));
    if (error == 0)
      sender.send_control(peer, PackedHeader({.type = PacketType::Ats, .id = sender_id}));
    if (error != -FI_EPERM) return receives.finish(receive, arrival, error);
  }
  auto request = std::make_unique<RendezvousReceive>(sender, receives, receive, arrival, sender_id);
  if (request->start(first) == Request::Step::Waiting) sender.adopt(std::move(request));
} catch (const std::bad_alloc&) {
  // Only losing the Ep tells the sender.
  sender.reporter.abort_for_memory(*arrival.source);
  receives.finish(receive, arrival, -FI_ENOMEM);
}

}  // namespace lazyverbs
