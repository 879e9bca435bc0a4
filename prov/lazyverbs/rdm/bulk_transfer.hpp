// The bytes of rendezvous and RMA: how they are cut into pieces, and how many are in flight.
#pragma once

#include <memory>
#include <vector>
#include "rdm/request.hpp"
#include "util/settings.hpp"

namespace lazyverbs {

// A piece's stand-in in host memory, for an Ep that cannot reach the device.
struct StagedPiece {
  StagedPiece(size_t its_offset, size_t size)
      : offset(its_offset),
        memory(std::make_unique_for_overwrite<std::byte[]>(size)),
        bytes(memory.get(), size) {}

  size_t offset;
  std::unique_ptr<std::byte[]> memory;
  IoVec bytes;
};

// What a piece that has been posted holds until it is complete.
struct PostedPiece {
  MemHandle memh;
  std::unique_ptr<StagedPiece> staged;
};

// Cuts a buffer into pieces. One that is large is registered. One that is small, or cannot be
// registered, is at most a packet's payload, and is copied.
class BulkTransfer {
 public:
  BulkTransfer(const IoVec& buffer, RegFor purpose, MrDesc desc)
      : buffer_(buffer),
        desc_(desc),
        purpose_(purpose),
        has_device_part_(buffer.has_device_part()) {}

  // The size of the piece at `offset`, of at most `limit`. It stays the same until take().
  size_t cut(Ep& ep, size_t offset, size_t limit) {
    if (memh_) return registered_size_;
    const size_t most = std::min({limit, settings().rndv_chunk, ep.max_transfer()});
    Bytes run = buffer_.run_at(offset, most);

    // Copying one packet costs less than registering it. A long message is exposed whatever the
    // size of its pieces.
    bool is_large =
        run.size() > kMaxPacketPayload || (purpose_ == RegFor::RemoteReading && most < limit);
    // Only a put gathers from several parts.
    const size_t copied =
        std::min(purpose_ == RegFor::Sending ? limit : run.size(), kMaxPacketPayload);

    if (is_device_address(run.data())) [[unlikely]] {
      if (!ep.reaches_device_memory()) run = run.first(std::min(run.size(), kLargestStaged));
      // Device memory already has the key that we need for ourselves.
      else if (purpose_ != RegFor::RemoteReading && run.size() >= copied)
        is_large = true;
    }

    if (is_large && offset >= refused_end_) {
      if (try_register(ep, run)) return run.size();
      refused_end_ = offset + run.size();
    }
    return copied;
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

  // Whether the piece that has been cut goes through host memory.
  bool stages(const Ep& ep, size_t offset, size_t size) const {
    return has_device_part_ && is_out_of_reach(ep, offset, size);
  }

  // What to give the Ep for that piece. Nothing if the device could not be read, and the Ep has
  // then failed.
  std::optional<IoSlice> bytes_for(Ep& ep, size_t offset, size_t size) {
    if (has_device_part_) [[unlikely]]
      return stage_if_need_be(ep, offset, size);
    return IoSlice{&buffer_, offset, size};
  }

  // Once the piece is posted.
  PostedPiece take() {
    return {std::exchange(memh_, std::nullopt).value_or(MemHandle()), std::move(staged_)};
  }

  // Once such a piece is complete. It gives a libfabric result.
  [[nodiscard]] int finish(const PostedPiece& piece) const {
    return piece.staged ? unstage(*piece.staged) : 0;
  }

  // Forgets the piece, and what could not be registered.
  void reset() {
    memh_.reset();
    staged_.reset();
    refused_end_ = 0;
  }

 private:
  static constexpr size_t kLargestStaged = size_t{256} << 10;

  bool is_out_of_reach(const Ep& ep, size_t offset, size_t size) const;
  std::optional<IoSlice> stage_if_need_be(Ep& ep, size_t offset, size_t size);
  int unstage(const StagedPiece& piece) const;

  const IoVec& buffer_;
  MrDesc desc_;
  RegFor purpose_;
  const bool has_device_part_;
  std::optional<MemHandle> memh_;
  std::unique_ptr<StagedPiece> staged_;
  size_t registered_size_ = 0;
  // Below this offset, registering has been tried in vain.
  size_t refused_end_ = 0;
};

// Pieces are rationed, so that small messages never queue behind many. Each weighs one for every
// 128 KiB, so that two full pieces or sixteen packets are in flight to a peer. With several rails
// to keep busy, it weighs half as much.
inline constexpr size_t kMaxBulkLoad = 16;
inline constexpr unsigned kBulkLoadShift = 32;

inline bool has_bulk_room(const Peer& peer) { return peer.bulk_load < kMaxBulkLoad; }

// Posts `size` bytes through `post`, with a completion that goes to `request` if one is given.
template <class Post>
bool post_bulk(Peer& peer, Request* request, size_t size, Post post) {
  const auto load = static_cast<uint8_t>(
      std::max<size_t>(std::min(size >> 17, kMaxBulkLoad / 2) >> (peer.ep->stripes() ? 1 : 0), 1));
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
