#pragma once

#include <optional>

#include "protocol/posted_receives.hpp"
#include "protocol/rendezvous_send.hpp"

namespace lazyverbs {

// Fetches an offered message into the receive that it matched.
class RendezvousReceive final : public Operation {
 public:
  // Ends the receive, now or later, whatever happens.
  static void begin(Outbox& outbox, PostedReceives& receives, PostedReceive& receive,
                    const Arrival& arrival, uint32_t sender_id, Grant first) noexcept;

  Step issue(Channel& channel) override;
  Step on_receipt() override;
  Step on_packet(Packet& packet) override;
  void fail(int error, int device_status) noexcept override;

 private:
  // What is left to read of a grant.
  struct Piece {
    RemoteMemory from;
    size_t offset;
    size_t size;
  };
  struct Read {
    Pin pin;
    size_t size = 0;
    bool ends_grant = false;
  };

  RendezvousReceive(Outbox& outbox, PostedReceives& receives, PostedReceive& receive,
                    const Arrival& arrival, uint32_t sender_id);
  static bool finish_at_once(Outbox& outbox, PostedReceives& receives, PostedReceive& receive,
                             const Arrival& arrival, uint32_t sender_id, Grant first);
  void add_piece(Grant grant);
  bool read_next(Channel& channel, Piece& piece);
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
  std::optional<Pin> next_pin_;
  Ring<Piece, kGrantWindow> pieces_;
  Ring<Read, 16> reads_;
};

}  // namespace lazyverbs
