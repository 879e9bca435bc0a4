#pragma once

#include <array>
#include <span>

#include "base/bytes.hpp"
#include "memory/slab.hpp"

namespace lazyverbs::direct {

// A descriptor from fi_mr_desc is the region's local key.
inline ibv_sge part_of(const void* base, size_t size, void* descriptor) {
  return {reinterpret_cast<uintptr_t>(base), static_cast<uint32_t>(size),
          static_cast<uint32_t>(reinterpret_cast<uintptr_t>(descriptor))};
}

// An application's registered buffer.
struct Buffer {
  IoList bytes;
  std::array<ibv_sge, IoList::kMaxParts> parts{};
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
class Detour {
 public:
  static Result<Detour> create(const PdRef& pd, const IoList& bytes,
                               Slab::Use use = Slab::Use::Local) {
    auto slab = Slab::create(pd, bytes.size(), use);
    if (!slab) return slab.failure();
    return Detour(slab.take(), bytes);
  }

  ibv_sge part() const {
    return {reinterpret_cast<uintptr_t>(slab_.data()), static_cast<uint32_t>(bytes_.size()),
            slab_.local_key()};
  }
  void gather() const { bytes_.read(0, {slab_.data(), bytes_.size()}); }
  void scatter(size_t size) const {
    bytes_.write(0, {slab_.data(), std::min(size, bytes_.size())});
  }

 private:
  Detour(Slab slab, const IoList& bytes) : slab_(std::move(slab)), bytes_(bytes) {}

  Slab slab_;
  IoList bytes_;
};

}  // namespace lazyverbs::direct
