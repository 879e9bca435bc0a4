#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <cstddef>
#include <utility>

#include "util/result.hpp"

namespace lazyverbs {

inline size_t page_size() { return static_cast<size_t>(sysconf(_SC_PAGESIZE)); }

// Owns mapped pages, which a forked child does not inherit.
class Mapping {
 public:
  static constexpr int kReadWrite = PROT_READ | PROT_WRITE;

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
  static Result<Mapping> create(size_t size, int fd = -1, int protection = kReadWrite) {
    const int flags = fd < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED;
    void* data = mmap(nullptr, size, protection, flags, fd, 0);
    if (data == MAP_FAILED) return Failure{last_error()};
    // On old kernels, copy-on-write would otherwise move the parent off its pinned pages.
    madvise(data, size, MADV_DONTFORK);
    Mapping mapping;
    mapping.data_ = static_cast<std::byte*>(data);
    mapping.size_ = size;
    return mapping;
  }

  // Replaces some of the pages with a shared view of part of a file.
  [[nodiscard]] int overlay(size_t offset, size_t size, int fd, size_t file_offset) {
    if (mmap(data_ + offset, size, kReadWrite, MAP_SHARED | MAP_FIXED, fd,
             static_cast<off_t>(file_offset)) == MAP_FAILED) {
      return last_error();
    }
    madvise(data_ + offset, size, MADV_DONTFORK);
    return 0;
  }

  std::byte* data() const { return data_; }

 private:
  std::byte* data_ = nullptr;
  size_t size_ = 0;
};

}  // namespace lazyverbs
