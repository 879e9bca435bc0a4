#pragma once

#include <map>
#include <tuple>

#include "mr/address_range.hpp"
#include "mr/mem_handle.hpp"

namespace lazyverbs {

// What a cached registration is for. Those of one group never overlap, unless peers read them.
struct MrCacheKey {
  struct Group {
    // Its descriptor, or zero for memory that is watched.
    uintptr_t region;
    RegFor purpose;

    auto operator<=>(const Group&) const = default;
  };

  Group group;
  AddressRange range;

  bool operator<(const MrCacheKey& other) const {
    return std::tie(group, range.begin, range.end) <
           std::tie(other.group, other.range.begin, other.range.end);
  }
  // A peer gets a key to the bytes that it is sent, and to no others.
  bool serves(const MrCacheKey& wanted) const {
    return group == wanted.group &&
           (group.purpose == RegFor::RemoteReading ? range == wanted.range
                                                   : range.contains(wanted.range));
  }
};

// Null if none of the entries serves.
template <class Entry>
Entry* find_serving(std::map<MrCacheKey, Entry>& entries, const MrCacheKey& wanted) {
  auto next = entries.lower_bound(wanted);
  if (next != entries.end() && next->first.serves(wanted)) return &next->second;
  if (next == entries.begin()) return nullptr;
  --next;
  return next->first.serves(wanted) ? &next->second : nullptr;
}

}  // namespace lazyverbs
