#pragma once

#include <map>
#include <memory>
#include <optional>
#include <unordered_map>

#include "mr/mem_monitor.hpp"
#include "mr/region.hpp"
#include "mr/revocations.hpp"
#include "mr/rkey.hpp"
#include "verbs/iova_space.hpp"
#include "verbs/registration.hpp"

namespace lazyverbs {

// The adapter's side of a domain's regions. Each is registered in extents, as peers first touch
// them. It is safe from any thread, also under a worker's lock.
class RegionPins : Immovable {
 public:
  RegionPins(MrMode mode, AsyncThread& async_thread, ProtectionDomain& protection,
             MemMonitor& monitor, Revocations& revocations);
  ~RegionPins();

  // For a region of one part in the basic mode. Registers it now, and gives the key that has its
  // rkey. The error is not logged.
  Result<uint64_t> pin_whole(const Region& region);
  // Fills in the extent that has `address`, which is mapped unless it cannot be pinned safely.
  void look_up(const Region& region, uint64_t address, Rkey& rkey);
  // The region's pages may have changed. Revokes its rkeys, and pins it again later.
  void refresh(uint64_t handle);
  // Deals with the extents that have changed. It runs by itself, also soon after refresh().
  void review();
  // For a region that has left the MrMap. No peer reaches it afterwards.
  void remove(uint64_t handle) noexcept;

 private:
  struct Extent {
    // As peers name it.
    AddressRange range;
    uint64_t iova = 0;
    // Empty if the processor serves the extent.
    Registration registration{};
    std::unique_ptr<UnmapHolds::Hold> hold{};
    // With this, the processor serves it until then. Its registration is kept meanwhile for what
    // peers have under way, which the adapter would otherwise refuse at the price of a connection.
    std::optional<Clock::time_point> retired_until{};
    // A worker is registering it, outside the lock. The look-ups of others are revoked afterwards.
    bool is_being_pinned = false;
    bool was_looked_up_meanwhile = false;
  };
  struct Pins {
    // By their ends.
    std::map<uint64_t, Extent> extents;
    bool may_pin = true;
    Clock::time_point revoked_at;
  };

  static void describe_extent(const Extent& extent, Rkey& rkey);
  // Gives the memory too, if that is to be pinned.
  Extent& add_extent(const Region& region, Pins& pins, uint64_t address,
                     std::optional<AddressRange>& to_pin);
  bool has_room_for(size_t size) const;
  bool watch(AddressRange memory, Extent& extent);
  // Empty after a failure, which is logged. It needs no lock.
  // It changes an `iova` that the device cannot have.
  Registration pin(AddressRange memory, uint64_t access, uint64_t& iova) noexcept;

  void retire(Extent& extent);
  void review_all();
  // Gives the time for its next review.
  Clock::time_point review(uint64_t handle, Pins& pins, Clock::time_point now);

  const MrMode mode_;
  const Executor executor_;
  ProtectionDomain& protection_;
  MemMonitor& monitor_;
  Revocations& revocations_;
  std::atomic<uint64_t> generation_;
  // What is being registered, and so not yet in the PD's count.
  size_t bytes_being_pinned_ = 0;
  IovaSpace iovas_{IovaSpace::kOfRegions};
  // The holds raise it, so it outlives them.
  Fd changed_;
  std::unique_ptr<FdHandler> on_changed_;
  Timer review_;
  std::unordered_map<uint64_t, Pins> pins_;
};

}  // namespace lazyverbs
