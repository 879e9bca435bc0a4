#pragma once

#include <rdma/fabric.h>

#include "support/check.hpp"

namespace support {

// Owns a libfabric object, and checks that closing it succeeds.
template <typename Fid>
class Owned {
 public:
  Owned() = default;
  Owned(const Owned&) = delete;
  Owned& operator=(const Owned&) = delete;
  ~Owned() { close(); }

  // For the call that opens the object.
  Fid** out() { return &object_; }
  [[nodiscard]] Fid* get() const { return object_; }
  [[nodiscard]] fid_t fid() const { return &object_->fid; }

  // Keeps the object if libfabric refuses.
  int try_close() {
    const int status = fi_close(fid());
    if (status == 0) object_ = nullptr;
    return status;
  }

  void close() {
    if (object_ != nullptr) CHECK_EQ(try_close(), 0);
  }

 private:
  Fid* object_ = nullptr;
};

}  // namespace support
