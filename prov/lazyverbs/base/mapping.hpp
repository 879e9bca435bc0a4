#pragma once

#include <sys/mman.h>

#include <cstddef>
#include <utility>

#include "base/result.hpp"

namespace lazyverbs {

// Owns mapped pages, which a forked child does not inherit.
class Mapping {
 public:
  Mapping() = default;
  Mapping(Mapping&& other) noexcept
      : data_(std::exchange(other.data_, nullptr)), size_(other.size_) {}
  Mapping& operator=(Mapping&& other) noexcept {
    std::swap(data_, other.data_);
    std::swap(size_, other.size_);
    return *this;
  }
  ~Mapping() {
    if (data_ != nullptr) munmap(data_, size_);
  }

  // Private zeroed memory, or with `fd` a shared view of that file.
  static Result<Mapping> create(size_t size, int fd = -1) {
    const int flags = fd < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED;
    void* data = mmap(nullptr, size, PROT_READ | PROT_WRITE, flags, fd, 0);
    if (data == MAP_FAILED) return Failure{last_error()};
    // On old kernels, copy-on-write would otherwise move the parent off its pinned pages.
    madvise(data, size, MADV_DONTFORK);
    Mapping mapping;
    mapping.data_ = static_cast<std::byte*>(data);
    mapping.size_ = size;
    return mapping;
  }

  std::byte* data() const { return data_; }

 private:
  std::byte* data_ = nullptr;
  size_t size_ = 0;
};

}  // namespace lazyverbs
