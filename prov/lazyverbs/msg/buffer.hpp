#pragma once

#include <array>
#include <span>

#include "util/bytes.hpp"
#include "verbs/device_copier.hpp"
#include "verbs/registered_buffer.hpp"

namespace lazyverbs::msg {

// The low half of a descriptor from fi_mr_desc is the region's local key.
inline ibv_sge part_of(const void* base, size_t size, void* descriptor) {
  return {reinterpret_cast<uintptr_t>(base), static_cast<uint32_t>(size),
          static_cast<uint32_t>(reinterpret_cast<uintptr_t>(descriptor))};
}

// An application's registered buffer.
struct Buffer {
  // Device memory has the provider's addresses here, and the application's in `parts`.
  IoVec bytes;
  std::array<ibv_sge, IoVec::kMaxParts> parts{};
  uint32_t part_count = 0;

  // False if there are too many parts, or their sum overflows.
  [[nodiscard]] bool assign(std::span<const iovec> list, void** descriptors) {
    if (!bytes.assign(list)) return false;
    for (size_t i = 0; i < list.size(); ++i) {
      // To some adapters, a length of zero means 2 GiB.
      if (list[i].iov_len == 0) continue;
      parts[part_count++] = part_of(list[i].iov_base, list[i].iov_len,
                                    descriptors != nullptr ? descriptors[i] : nullptr);
    }
    return true;
  }
};

// Stands in for a buffer that has more parts than the device takes.
class SgeBounce {
 public:
  static Result<SgeBounce> create(const PdRef& pd, const IoVec& bytes,
                                  RegisteredBuffer::Use use = RegisteredBuffer::Use::Local) {
    auto slab = RegisteredBuffer::create(pd, bytes.size(), use);
    if (!slab) return slab.failure();
    return SgeBounce(slab.take(), bytes);
  }

  ibv_sge part() const {
    return {reinterpret_cast<uintptr_t>(slab_.data()), static_cast<uint32_t>(bytes_.size()),
            slab_.local_key()};
  }
  // Both give a libfabric result.
  [[nodiscard]] int gather() const { return read_parts(bytes_, 0, {slab_.data(), bytes_.size()}); }
  [[nodiscard]] int scatter(size_t size) const {
    return write_parts(bytes_, 0, {slab_.data(), std::min(size, bytes_.size())});
  }

 private:
  SgeBounce(RegisteredBuffer slab, const IoVec& bytes) : slab_(std::move(slab)), bytes_(bytes) {}

  RegisteredBuffer slab_;
  IoVec bytes_;
};

}  // namespace lazyverbs::msg
