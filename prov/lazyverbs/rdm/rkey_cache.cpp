#include "rdm/rkey_cache.hpp"

#include <bit>

namespace lazyverbs {

const Rkey* RkeyCache::find(const Peer& peer, uint64_t key, uint64_t address) {
  const auto of_peer = peers_.find(&peer);
  if (of_peer == peers_.end() || !of_peer->second.is_valid()) return nullptr;
  const OfOnePeer& known = of_peer->second;
  const auto found = known.rkeys.upper_bound({key, address});
  if (found == known.rkeys.end() || found->first.first != key ||
      found->second.extent.begin > address) {
    return nullptr;
  }
  const Rkey& rkey = found->second;
  const auto end_for = [&](uint64_t access) {
    return rkey.is_mapped() && (rkey.access & ~rkey.counted & access) != 0 ? rkey.extent.end : 0;
  };
  recent_[slot_of(peer, key, address)] = {.peer = &peer,
                                          .key = key,
                                          .begin = rkey.extent.begin,
                                          .readable_end = end_for(FI_REMOTE_READ),
                                          .writable_end = end_for(FI_REMOTE_WRITE),
                                          .to_iova = rkey.address - rkey.extent.begin,
                                          .rkey = rkey.key,
                                          .word = known.word.value,
                                          .token = known.token};
  return &rkey;
}

RkeyCache::Lease RkeyCache::lease(const Peer& peer) {
  constexpr size_t kMostForOnePeer = 4096;
  auto of_peer = peers_.find(&peer);
  if (of_peer == peers_.end()) {
    if (spare_words_.empty() && !add_words(*peer.ep)) return {};
    of_peer = peers_.emplace(&peer, OfOnePeer{spare_words_.back()}).first;
    spare_words_.pop_back();
  }
  OfOnePeer& known = of_peer->second;
  if (!known.is_valid() || known.rkeys.size() == kMostForOnePeer) {
    clear(known);
    *known.word.value = known.token = ++last_token_;
  }
  return {known.token, {reinterpret_cast<uintptr_t>(known.word.value), known.word.rkey}};
}

bool RkeyCache::add_words(Ep& ep) {
  const size_t count = page_size() / sizeof(uint64_t);
  spare_words_.reserve((pages_.size() + 1) * count);
  auto memory = Mapping::create(page_size());
  if (!memory) return false;
  auto memh = ep.reg({memory->data(), page_size()}, RegFor::RemoteWriting, nullptr);
  if (!memh) return false;
  pages_.push_back({memory.take(), memh.take()});
  const Page& page = pages_.back();
  for (size_t i = 0; i < count; ++i) {
    spare_words_.push_back({new (page.memory.data() + i * sizeof(uint64_t)) std::atomic<uint64_t>(),
                            page.memh.remote_key()});
  }
  return true;
}

bool RkeyCache::insert(const Peer& peer, uint64_t token, uint64_t key, const Rkey& rkey) {
  const auto of_peer = peers_.find(&peer);
  if (of_peer == peers_.end() || of_peer->second.token != token || !of_peer->second.is_valid())
    return false;
  // Mostly empty, so that two extents in use rarely share a slot.
  constexpr size_t kFewestSlots = 256;
  if (const size_t slots = std::bit_ceil(std::max(4 * count_, kFewestSlots));
      slots > recent_.size()) {
    recent_.assign(slots, {});
    shift_ = static_cast<unsigned>(64 - std::countr_zero(slots));
  }
  if (of_peer->second.rkeys.insert_or_assign({key, rkey.extent.end}, rkey).second) ++count_;
  return true;
}

void RkeyCache::clear(OfOnePeer& known) noexcept {
  *known.word.value = 0;
  count_ -= known.rkeys.size();
  known.rkeys.clear();
}

void RkeyCache::forget(const Peer& peer) noexcept {
  const auto of_peer = peers_.find(&peer);
  if (of_peer == peers_.end()) return;
  clear(of_peer->second);
  spare_words_.push_back(of_peer->second.word);
  peers_.erase(of_peer);
}

}  // namespace lazyverbs
