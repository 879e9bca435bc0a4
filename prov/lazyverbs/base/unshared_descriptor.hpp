#pragma once

#include <mutex>

#include "base/descriptor.hpp"
#include "base/list.hpp"

namespace lazyverbs {

// A descriptor that a forked child closes at once. It is for those whose closing tells others that
// this process is done, which a child's copy would put off.
class UnsharedDescriptor : public ListNode<> {
 public:
  // Call it before registering any fork handler whose lock is held around a descriptor's life.
  static void handle_forks();

  UnsharedDescriptor() = default;
  // `open` gives a descriptor, or -1 and sets errno. No fork comes between that and the noting.
  template <class Open>
  static UnsharedDescriptor from(Open open) {
    UnsharedDescriptor result;
    const std::lock_guard lock(mutex());
    result.note(Descriptor(open()));
    return result;
  }
  UnsharedDescriptor(UnsharedDescriptor&& other) noexcept { *this = std::move(other); }
  UnsharedDescriptor& operator=(UnsharedDescriptor&& other) noexcept;
  ~UnsharedDescriptor();

  explicit operator bool() const { return static_cast<bool>(descriptor_); }
  int get() const { return descriptor_.get(); }

 private:
  static std::mutex& mutex();
  void note(Descriptor descriptor);

  Descriptor descriptor_;
};

}  // namespace lazyverbs
