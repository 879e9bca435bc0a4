#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <sys/syscall.h>
#include <cstdint>
#include <utility>

#include "util/cancellation.hpp"
#include "util/result.hpp"

namespace lazyverbs {

// Owns a file descriptor.
class Fd {
 public:
  Fd() = default;
  explicit Fd(int fd) : fd_(fd) {}
  Fd(Fd&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
  Fd& operator=(Fd&& other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
  }
  ~Fd() {
    if (fd_ < 0) return;
    const DeferCancellation defer;
    close(fd_);
  }

  explicit operator bool() const { return fd_ >= 0; }
  int get() const { return fd_; }

 private:
  int fd_ = -1;
};

inline int make_nonblocking(int fd) {
  const int flags = fcntl(fd, F_GETFL);
  return flags < 0 || fcntl(fd, F_SETFL, flags | O_NONBLOCK) < 0 ? last_error() : 0;
}

// Both take a non-blocking eventfd, and fail only if it is already in the wanted state. Unlike
// libc's read and write, they are no cancellation points.
inline void raise_event(const Fd& event) {
  const uint64_t one = 1;
  syscall(SYS_write, event.get(), &one, sizeof one);
}

inline void clear_event(const Fd& event) {
  uint64_t count = 0;
  syscall(SYS_read, event.get(), &count, sizeof count);
}

}  // namespace lazyverbs
