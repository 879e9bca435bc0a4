#pragma once

#include <map>
#include <memory>
#include <optional>
#include <tuple>
#include <unordered_map>

#include "mr/mem_handle.hpp"
#include "mr/mem_monitor.hpp"
#include "util/async_thread.hpp"
#include "util/list.hpp"

namespace lazyverbs {

// Makes a domain's memory handles, and keeps their registrations for a while in case the buffers
// come again. A registration that is in use outlives its entry. Everything here runs under the
// domain's lock.
class MrCache : Immovable {
 public:
  struct Counts {
    uint64_t hits = 0;
    uint64_t misses = 0;
    // Entries dropped because their memory changed.
    uint64_t invalidations = 0;
  };

  MrCache(const Executor& executor, MemMonitor& monitor);

  // If the device refuses, that is logged now and then. A descriptor that is not from add_region(),
  // or does not cover the bytes, is ignored.
  Result<MemHandle> reg(const PdRef& pd, Bytes bytes, RegFor purpose, MrDesc desc = nullptr);
  // For bytes that could as well be copied. Their whole region is registered, once it has been used
  // again and if the cache has room for it. Nothing otherwise, or without a region.
  std::optional<MemHandle> reg_if_reused(const PdRef& pd, Bytes bytes, MrDesc desc);
  // Drops the entries that no transfer uses. False if there were none.
  bool drop_idle();
  const Counts& counts() const { return counts_; }

  // With `is_allocated`, the application promises to keep the pages until the region is removed.
  // Transfers that bring the descriptor are then cached without the kernel's help.
  MrDesc add_region(AddressRange range, bool is_allocated);
  void remove_region(MrDesc desc);
  // Its pages may have changed after all.
  void refresh_region(MrDesc desc);

 private:
  // Entries of one group never overlap, unless peers read them.
  struct Group {
    // Zero for memory that is watched.
    uintptr_t region;
    RegFor purpose;
    auto operator<=>(const Group&) const = default;
  };
  // By group, first byte and end.
  using Key = std::tuple<Group, uintptr_t, uintptr_t>;

  // Listed with the least recently used first.
  struct Entry : ListNode<> {
    Key key;
    std::shared_ptr<const Registration> registration;
    unsigned idle_sweeps = 0;

    Group group() const { return std::get<0>(key); }
    AddressRange range() const { return {std::get<1>(key), std::get<2>(key)}; }
    bool is_idle() const { return registration.use_count() == 1; }
  };

  struct Region {
    AddressRange range;
    bool is_allocated = false;
    // What reg_if_reused() has left to be copied since it last tried to register.
    size_t copied = 0;
    bool is_refused = false;
  };

  uintptr_t region_of(MrDesc desc, AddressRange range);
  bool forget_changed();
  Entry* find(Group group, AddressRange range);
  AddressRange merge(Group group, AddressRange range);
  void keep(const Key& key, std::shared_ptr<const Registration> registration);
  void drop(Entry& entry);
  // Gives each to `visit` first.
  template <class Visit>
  void drop_overlapping(Group group, AddressRange range, Visit visit);
  template <class Unwanted>
  size_t drop_if(Unwanted unwanted);
  void sweep();

  MemMonitor& monitor_;
  uint64_t position_ = 0;
  uint64_t forks_seen_ = 0;
  const size_t limit_;
  size_t bytes_ = 0;
  // Of the entries since there were none.
  size_t longest_ = 0;
  std::map<Key, Entry> entries_;
  List<Entry> by_age_;
  std::unordered_map<uintptr_t, Region> regions_;
  uintptr_t last_region_;
  Counts counts_;
  Timer sweep_;
};

}  // namespace lazyverbs
