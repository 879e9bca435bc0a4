#pragma once

#include <map>
#include <tuple>

#include "memory/memory_watch.hpp"
#include "memory/pin.hpp"

namespace lazyverbs {

// Makes a domain's pins, and keeps their registrations for a moment in case the buffers come again.
// A registration that is in use outlives its entry. Everything here runs under the domain's gate.
class PinCache : Immovable {
 public:
  struct Counts {
    uint64_t hits = 0;
    uint64_t misses = 0;
    // Entries dropped because their memory changed.
    uint64_t invalidations = 0;
  };

  PinCache(const Executor& executor, MemoryWatch& watch);

  // If the device refuses, that is logged now and then.
  Result<Pin> pin(const PdRef& pd, Bytes bytes, PinFor purpose);
  // Drops the entries that no transfer uses. False if there were none.
  bool drop_idle();

  const Counts& counts() const { return counts_; }

 private:
  // By purpose, first byte and end.
  using Key = std::tuple<PinFor, uintptr_t, uintptr_t>;
  // Listed with the least recently used first.
  struct Entry : ListNode<> {
    Key key;
    std::shared_ptr<const Registration> registration;
    bool used_since_sweep = true;

    AddressRange range() const { return {std::get<1>(key), std::get<2>(key)}; }
    bool is_idle() const { return registration.use_count() == 1; }
  };

  bool forget_changed();
  Entry* find(AddressRange range, PinFor purpose);
  void keep(const Key& key, std::shared_ptr<const Registration> registration);
  void drop(Entry& entry);
  template <class Unwanted>
  size_t drop_if(Unwanted unwanted);
  void sweep();

  MemoryWatch& watch_;
  uint64_t position_ = 0;
  const size_t limit_;
  size_t bytes_ = 0;
  std::map<Key, Entry> entries_;
  List<Entry> by_age_;
  Counts counts_;
  Timer sweep_;
};

}  // namespace lazyverbs
