// The bytes of rendezvous and RMA: how they are cut into pieces, and how many are in flight.
#pragma once

#include "rdm/request.hpp"
#include "util/settings.hpp"

namespace lazyverbs {

// Cuts a buffer into pieces. One that is large is registered. One that is small, or cannot be
// registered, is at most a packet's payload, and is copied.
class BulkTransfer {
 public:
  BulkTransfer(const IoVec& buffer, RegFor purpose, MrDesc desc)
      : buffer_(buffer), desc_(desc), purpose_(purpose) {}

  // The size of the piece at `offset`, of at most `limit`. It stays the same until take().
  size_t cut(Ep& ep, size_t offset, size_t limit) {
    if (memh_) return registered_size_;
    const size_t most = std::min({limit, settings().rndv_chunk, ep.max_transfer()});
    const Bytes run = buffer_.run_at(offset, most);
    // Copying one packet costs less than registering it. A long message is exposed whatever the
    // size of its pieces.
    const bool is_large =
        run.size() > kMaxPacketPayload || (purpose_ == RegFor::RemoteReading && most < limit);
    if (is_large && offset >= refused_end_) {
      if (try_register(ep, run)) return run.size();
      refused_end_ = offset + run.size();
    }
    // Only a put gathers from several parts.
    return std::min(purpose_ == RegFor::Sending ? limit : run.size(), kMaxPacketPayload);
  }
  // Makes these bytes the next piece, whatever their size.
  bool try_register(Ep& ep, Bytes run) {
    auto memh = ep.reg(run, purpose_, desc_);
    if (memh) memh_ = memh.take();
    registered_size_ = run.size();
    return memh_.has_value();
  }
  // Null if the piece is to be copied.
  const MemHandle* memh() const { return memh_ ? &*memh_ : nullptr; }
  // Once the piece is posted. The handle must last until it is complete.
  MemHandle take() { return std::exchange(memh_, std::nullopt).value_or(MemHandle()); }
  // Forgets the piece, and what could not be registered.
  void reset() {
    memh_.reset();
    refused_end_ = 0;
  }

 private:
  const IoVec& buffer_;
  MrDesc desc_;
  RegFor purpose_;
  std::optional<MemHandle> memh_;
  size_t registered_size_ = 0;
  // Below this offset, registering has been tried in vain.
  size_t refused_end_ = 0;
};

// Pieces are rationed, so that small messages never queue behind many. Each weighs one for every
// 128 KiB, so that two full pieces or sixteen packets are in flight to a peer.
inline constexpr size_t kMaxBulkLoad = 16;
inline constexpr unsigned kBulkLoadShift = 32;

inline bool has_bulk_room(const Peer& peer) { return peer.bulk_load < kMaxBulkLoad; }

// Posts `size` bytes through `post`, with a completion that goes to `request` if one is given.
template <class Post>
bool post_bulk(Peer& peer, Request* request, size_t size, Post post) {
  const auto load = static_cast<uint8_t>(std::clamp<size_t>(size >> 17, 1, kMaxBulkLoad / 2));
  const uint64_t marks =
      Completion::kTracked | Completion::kPrivate | uint64_t{load} << kBulkLoadShift;
  if (!has_bulk_room(peer) || !post(Completion{request, marks})) return false;
  peer.bulk_load += load;
  peer.transfers_have_turn = false;
  return true;
}

// For such a completion. Gives its request.
inline Request* end_bulk(Peer& peer, Completion comp) {
  peer.bulk_load -= static_cast<uint8_t>(comp.flags >> kBulkLoadShift);
  return static_cast<Request*>(comp.context);
}

}  // namespace lazyverbs
