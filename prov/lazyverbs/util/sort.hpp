#pragma once

#include <algorithm>

namespace lazyverbs {

// For short lists. Under clang, libstdc++ 12's stable_sort warns of its own deprecated call.
template <class Items, class Key>
void stable_sort_by(Items& items, Key key) {
  for (auto next = items.begin(); next != items.end(); ++next) {
    std::rotate(std::ranges::upper_bound(items.begin(), next, key(*next), {}, key), next, next + 1);
  }
}

}  // namespace lazyverbs
