// Which of the system's limits a call has met. Each remedy names one, with its value.
#pragma once

#include <sys/resource.h>

#include <array>
#include <cstddef>
#include <optional>

namespace lazyverbs {

// Needs no allocation, since memory may be what has run out.
struct Remedy {
  [[gnu::format(printf, 1, 2)]] static Remedy of(const char* format, ...);
  const char* c_str() const { return characters.data(); }

  std::array<char, 400> characters{};
};

rlim_t soft_limit(int resource);

// For a descriptor, a file, a mapping or an allocation. `error` is an errno of either sign, and
// `otherwise` is for one that stands for no limit.
Remedy remedy_for_resource(int error, const char* otherwise = "see dmesg") noexcept;
Remedy remedy_for_thread() noexcept;
// Nothing unless pinning so many more bytes would pass `ulimit -l`.
std::optional<Remedy> remedy_for_pinning(size_t bytes) noexcept;
// Whether `ulimit -l` does not bind this process.
bool may_lock_without_limit();

}  // namespace lazyverbs
