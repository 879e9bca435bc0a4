#pragma once

#include <set>
#include <unordered_map>
#include <vector>

#include "mr/mr_map_view.hpp"
#include "mr/region_pins.hpp"
#include "rdm/sender.hpp"

namespace lazyverbs {

// Answers an endpoint's look-ups, and remembers which peers have cached what.
class RkeyServer : Immovable {
 public:
  RkeyServer(Sender& sender, MrMapView& mr_map, RegionPins& pins, Revocations::Server& revocations)
      : sender_(sender), mr_map_(mr_map), pins_(pins), revocations_(revocations) {}

  // False if the packet is malformed.
  bool on_request(Peer& peer, Packet& packet);
  // Queues a revocation for each peer that has an rkey of this region, or of any.
  void revoke(std::optional<uint64_t> handle) noexcept;
  // A peer's cache lasts only as long as its connection.
  void forget(Peer& peer) noexcept;
  void forget_idle() noexcept;

 private:
  struct Client {
    RemoteMemory word{};
    std::vector<uint64_t> handles;
  };

  Rkey look_up(Peer& peer, const Region& region, const RkeyRequestBody& request);

  Sender& sender_;
  MrMapView& mr_map_;
  RegionPins& pins_;
  Revocations::Server& revocations_;
  std::unordered_map<Peer*, Client> clients_;
  std::set<std::pair<uint64_t, Peer*>> by_handle_;
};

}  // namespace lazyverbs
