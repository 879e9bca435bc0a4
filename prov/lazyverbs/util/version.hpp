#pragma once

namespace lazyverbs {

// configure.ac takes the release's number from these lines.
inline constexpr unsigned kMajorVersion = 0;
inline constexpr unsigned kMinorVersion = 1;

}  // namespace lazyverbs
