#pragma once

#include "util/mapping.hpp"
#include "verbs/registration.hpp"

namespace lazyverbs {

// Memory of our own that the device can read and write.
class RegisteredBuffer {
 public:
  // On iWARP, peers can write the target of a read, so no other memory is made one.
  enum class Use : uint8_t { Local, ReadTarget, Scratch };
  static Result<RegisteredBuffer> create(const PdRef& pd, size_t size, Use use = Use::Local);

  std::byte* data() const { return memory_.data(); }
  uint32_t remote_key() const { return registration_->rkey; }
  uint32_t local_key() const { return registration_->lkey; }

 private:
  Mapping memory_;
  Registration registration_;
};

}  // namespace lazyverbs
