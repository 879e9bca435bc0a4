#pragma once

#include <optional>

#include "rdm/posted_receives.hpp"
#include "rdm/rendezvous_send.hpp"

namespace lazyverbs {

// Fetches an offered message into the receive that it matched.
class RendezvousReceive final : public Request {
 public:
  // Ends the receive, now or later, whatever happens.
  static void begin(Outbox& outbox, PostedReceives& receives, PostedReceive& receive,
                    const Arrival& arrival, uint32_t sender_id, RndvFrag first) noexcept;

  Step progress(Ep& ep) override;
  Step on_completion() override;
  Step on_packet(Packet& packet) override;
  void fail(int error, int device_status) noexcept override;

 private:
  // What is left to read of a fragment.
  struct Piece {
    RemoteMemory from;
    size_t offset;
    size_t size;
  };
  struct Read {
    MemHandle memh;
    size_t size = 0;
    bool ends_frag = false;
  };

  RendezvousReceive(Outbox& outbox, PostedReceives& receives, PostedReceive& receive,
                    const Arrival& arrival, uint32_t sender_id);
  static bool finish_at_once(Outbox& outbox, PostedReceives& receives, PostedReceive& receive,
                             const Arrival& arrival, uint32_t sender_id, RndvFrag first);
  void add_piece(RndvFrag frag);
  bool read_next(Ep& ep, Piece& piece);
  Step advance(size_t bytes);

  PostedReceives& receives_;
  PostedReceive& receive_;
  Arrival arrival_;
  uint32_t sender_id_;
  size_t wanted_;
  // The sender has granted or sent the bytes below promised_.
  size_t promised_ = 0;
  size_t arrived_ = 0;
  // Below this offset, pinning has been tried in vain.
  size_t unpinnable_end_ = 0;
  std::optional<MemHandle> next_memh_;
  Ring<Piece, kFragWindow> pieces_;
  Ring<Read, 16> reads_;
};

}  // namespace lazyverbs
