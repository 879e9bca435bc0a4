#pragma once

#include <optional>

#include "rdm/sender.hpp"

namespace lazyverbs {

// How one transfer learns where its bytes are: from the cache, or else by asking the peer. Only the
// first of a peer's transfers ever asks, so one question at a time is on its way.
class RkeyLookup {
 public:
  // The extent with the first of these bytes. Null if it is not known yet.
  const Rkey* find(Sender& sender, Peer& peer, uint64_t key, uint64_t address) const {
    if (answer_ && key_ == key && answer_->extent.contains(address, 1)) return &*answer_;
    return peer.ep->needs_rkeys() ? sender.rkeys.find(peer, key, address) : nullptr;
  }

  // Does nothing while a question is out, or if there is no room.
  void ask(Sender& sender, Peer& peer, uint32_t request_id, const fi_rma_iov& range,
           bool is_write) {
    if (is_asking_) return;
    const auto lease = peer.ep->needs_rkeys() ? sender.rkeys.lease(peer) : RkeyCache::Lease();
    PackedHeader header(
        {.type = PacketType::RkeyRequest, .id = request_id, .value = is_write ? 1U : 0U});
    if (!peer.ep->send_solicited(header.append(RkeyRequestBody{range, lease.word}).bytes(), {}, {}))
      return;
    is_asking_ = has_asked_ = true;
    answer_.reset();
    key_ = range.key;
    address_ = range.addr;
    token_ = lease.token;
  }

  // Gives 0, -FI_EACCES for a refusal, or -FI_EIO if the packet is malformed.
  int on_answer(Sender& sender, Peer& peer, Packet& packet) {
    if (packet.header.type != PacketType::Rkey || !std::exchange(is_asking_, false)) return -FI_EIO;
    if (packet.body.empty()) return -FI_EACCES;
    Rkey rkey;
    if (!packet.take(rkey) || !packet.body.empty() || address_ < rkey.extent.begin ||
        address_ >= rkey.extent.end) {
      return -FI_EIO;
    }
    if (peer.ep->needs_rkeys()) {
      if (sender.rkeys.insert(peer, token_, key_, rkey)) return 0;
      // Nothing would tell us of its revocation, and asking again might never end.
      rkey.flags &= ~Rkey::kMapped;
    }
    answer_ = rkey;
    return 0;
  }

  bool is_asking() const { return is_asking_; }
  bool has_asked() const { return has_asked_; }

 private:
  // One that is not in the cache.
  std::optional<Rkey> answer_;
  uint64_t key_ = 0;
  uint64_t address_ = 0;
  uint64_t token_ = 0;
  bool is_asking_ = false;
  bool has_asked_ = false;
};

}  // namespace lazyverbs
