#include "mr/accessible_areas.hpp"

#include <algorithm>

namespace lazyverbs {

bool AccessibleAreas::allows(AddressRange range, bool for_writing) noexcept try {
  if (monitor_.generation() != generation_) forget_changed();
  const auto found = std::ranges::find_if(
      known_, [&](const Known& each) { return each.area.range.contains(range.begin, 1); });
  const bool is_known = found != known_.end();
  if (is_known && found->is_watched && found->area.range.contains(range) &&
      (for_writing ? found->area.is_writable : found->area.is_readable)) {
    return true;
  }
  if (!is_accessible(range, for_writing)) return false;
  // That costs as much as many checks, and a region may be used only once.
  if (!is_known && ++misses_ % 16 == 0) learn(range.begin);
  return true;
} catch (const std::bad_alloc&) {
  return false;
}

void AccessibleAreas::forget_changed() {
  generation_ = monitor_.generation();
  if (!monitor_.drain(position_, [this](AddressRange changed) { forget(changed); })) known_.clear();
}

void AccessibleAreas::forget(AddressRange range) {
  std::erase_if(known_, [&](const Known& each) { return each.area.range.overlaps(range); });
}

void AccessibleAreas::learn(uintptr_t address) {
  // Looking one up again takes far longer than searching these.
  constexpr size_t kMostKnown = 64;
  forget_changed();
  // Watched first, so that no change comes between the look at the mapping and the watch.
  const bool is_watched = monitor_.watch({address, address + 1});
  const std::vector<MappedArea> areas = areas_over({address, address + 1});
  if (known_.size() == kMostKnown) known_.erase(known_.begin());
  // With no list of mappings, there is nothing to learn of any address.
  known_.push_back(areas.empty() ? Known{{AddressRange::everything(), false, false, false}, false}
                                 : Known{areas.front(), is_watched});
}

}  // namespace lazyverbs
