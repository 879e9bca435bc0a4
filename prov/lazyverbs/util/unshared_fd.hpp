#pragma once

#include <mutex>

#include "util/fd.hpp"
#include "util/list.hpp"

namespace lazyverbs {

// A descriptor that a forked child closes at once. It is for those whose closing tells others that
// this process is done, which a child's copy would put off.
class UnsharedFd : public ListNode<> {
 public:
  // Call it before registering any fork handler whose lock is held around a descriptor's life.
  static void handle_forks();

  UnsharedFd() = default;
  // `open` gives a descriptor, or -1 and sets errno. No fork comes between that and the noting.
  template <class Open>
  static UnsharedFd from(Open open) {
    UnsharedFd result;
    const std::lock_guard guard(mutex());
    result.note(Fd(open()));
    return result;
  }
  UnsharedFd(UnsharedFd&& other) noexcept { *this = std::move(other); }
  UnsharedFd& operator=(UnsharedFd&& other) noexcept;
  ~UnsharedFd();

  explicit operator bool() const { return static_cast<bool>(fd_); }
  int get() const { return fd_.get(); }

 private:
  static std::mutex& mutex();
  void note(Fd descriptor);

  Fd fd_;
};

}  // namespace lazyverbs
