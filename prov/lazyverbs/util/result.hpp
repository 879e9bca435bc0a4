// Errors are libfabric's: zero for success, or a negative FI_ code, which equals -errno.
#pragma once

#include <rdma/fi_errno.h>

#include <cerrno>
#include <new>
#include <optional>
#include <utility>

namespace lazyverbs {

struct Failure {
  int error;
};

// For calls that report through errno. Some rdma-core paths fail without setting it.
inline int last_error() { return errno > 0 ? -errno : -FI_EIO; }

// For a step that gives an error, where nothing may throw.
template <class Step>
int without_exceptions(Step step) {
  try {
    return step();
  } catch (const std::bad_alloc&) {
    return -FI_ENOMEM;
  }
}

template <class T>
class [[nodiscard]] Result {
 public:
  Result(T value) : value_(std::move(value)) {}
  Result(Failure failure) : error_(failure.error) {}

  explicit operator bool() const { return value_.has_value(); }
  int error() const { return error_; }
  Failure failure() const { return {error_}; }
  T& operator*() { return *value_; }    // NOLINT(bugprone-unchecked-optional-access)
  T* operator->() { return &*value_; }  // NOLINT(bugprone-unchecked-optional-access)
  T take() { return std::move(**this); }

 private:
  std::optional<T> value_;
  int error_ = 0;
};

}  // namespace lazyverbs
