#pragma once

#include <memory>

#include "verbs/registration.hpp"

namespace lazyverbs {

// What an application passes with a buffer: the result of fi_mr_desc, or anything at all.
using MrDesc = const void*;

enum class RegFor : uint8_t {
  // The device reads it for us.
  Sending,
  // The device writes it for us.
  Receiving,
  // A peer reads it.
  RemoteReading,
  // A peer writes it. Only for the provider's own memory, and never cached.
  RemoteWriting,
};

// Keeps part of an application's buffer within the device's reach for one transfer.
// Transports that need no registration use an empty one.
class MemHandle {
 public:
  MemHandle() = default;
  explicit MemHandle(std::shared_ptr<const Registration> registration)
      : registration_(std::move(registration)) {}

  std::shared_ptr<const Registration> take() { return std::move(registration_); }
  const Registration* registration() const { return registration_.get(); }
  // What a peer calls one of its bytes.
  uint64_t remote_address(const void* byte) const {
    return registration_ ? registration_->iova_of(byte) : reinterpret_cast<uintptr_t>(byte);
  }
  uint32_t local_key() const { return (*registration_)->lkey; }
  uint32_t remote_key() const { return registration_ ? (*registration_)->rkey : 0; }

 private:
  std::shared_ptr<const Registration> registration_;
};

}  // namespace lazyverbs
