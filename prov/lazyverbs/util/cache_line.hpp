#pragma once

#include <cstddef>

namespace lazyverbs {

// What a data call writes is aligned to this, so that no other worker's memory shares its lines.
inline constexpr size_t kCacheLine = 64;

}  // namespace lazyverbs
