#pragma once

#include <atomic>
#include <map>
#include <unordered_map>
#include <vector>

#include "mr/rkey.hpp"
#include "rdm/peer.hpp"
#include "util/mapping.hpp"

namespace lazyverbs {

// The rkeys that peers have given us. Each peer also has a word here, which holds a token for as
// long as they are valid. It revokes them all by writing zero there, which needs no poll of ours.
class RkeyCache : Immovable {
 public:
  struct Lease {
    // Zero if answers cannot be kept.
    uint64_t token = 0;
    RemoteMemory word{};
  };

  // Null unless the extent with that address is known.
  const Rkey* find(const Peer& peer, uint64_t key, uint64_t address);
  // For a look-up that is about to go. The peer's Ep is ready.
  Lease lease(const Peer& peer);
  // False if the answer has been revoked on its way.
  bool insert(const Peer& peer, uint64_t token, uint64_t key, const Rkey& rkey);
  void forget(const Peer& peer) noexcept;

  // If find() has lately given an extent where the adapter can do all of this access, and nobody
  // counts it, makes `memory` the adapter's.
  [[gnu::always_inline]] bool map_recent(const Peer& peer, RemoteMemory& memory, size_t size,
                                         bool is_write) const {
    const Recent& recent = recent_[slot_of(peer, memory.key, memory.address)];
    if (recent.peer != &peer || recent.key != memory.key ||
        recent.word->load(std::memory_order_relaxed) != recent.token) {
      return false;
    }
    const uint64_t end = is_write ? recent.writable_end : recent.readable_end;
    if (memory.address < recent.begin || memory.address >= end || size > end - memory.address)
      return false;
    memory = {memory.address + recent.to_iova, recent.rkey};
    return true;
  }

 private:
  struct Word {
    std::atomic<uint64_t>* value;
    uint32_t rkey;
  };
  struct Page {
    Mapping memory;
    MemHandle memh;
  };
  struct OfOnePeer {
    Word word;
    uint64_t token = 0;
    // By key, and the extent's end.
    std::map<std::pair<uint64_t, uint64_t>, Rkey> rkeys{};

    bool is_valid() const { return token != 0 && word.value->load() == token; }
  };
  // No token comes twice, so these never have to be cleared.
  struct Recent {
    const Peer* peer;
    uint64_t key;
    uint64_t begin;
    uint64_t readable_end;
    uint64_t writable_end;
    uint64_t to_iova;
    uint64_t rkey;
    const std::atomic<uint64_t>* word;
    uint64_t token;
  };

  [[gnu::always_inline]] size_t slot_of(const Peer& peer, uint64_t key, uint64_t address) const {
    // A region has an extent for each 64 MiB, if it has many.
    const uint64_t sum = reinterpret_cast<uintptr_t>(&peer) + key + (address >> 26);
    return sum * 0x9e3779b97f4a7c15 >> shift_;
  }
  bool add_words(Ep& ep);
  void clear(OfOnePeer& known) noexcept;

  std::vector<Recent> recent_{2};
  unsigned shift_ = 63;
  size_t count_ = 0;
  uint64_t last_token_ = 0;
  std::unordered_map<const Peer*, OfOnePeer> peers_;
  std::vector<Page> pages_;
  // It has room for all.
  std::vector<Word> spare_words_;
};

}  // namespace lazyverbs
