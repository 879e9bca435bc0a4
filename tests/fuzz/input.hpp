#pragma once

#include "util/bytes.hpp"

namespace fuzz {

// Reads a fuzzer's bytes as choices. Past the end, all are zero.
class Input {
 public:
  Input(const uint8_t* bytes, size_t size) : rest_(bytes, size) {}

  [[nodiscard]] bool empty() const { return rest_.empty(); }

  template <class T = uint8_t>
  T take() {
    T value{};
    const size_t size = std::min(sizeof value, rest_.size());
    lazyverbs::copy_bytes(&value, rest_.data(), size);
    rest_ = rest_.subspan(size);
    return value;
  }

  size_t below(size_t limit) { return take() % limit; }
  bool one_in(size_t count) { return below(count) == count - 1; }

  // Mostly sizes that can add up to each other, or that lie next to a protocol's limit.
  size_t size() {
    constexpr size_t kSizes[] = {0, 1, 8, 16, 100, 4096, 8192, 8193, 16384, 24576, 65536, 65537};
    return one_in(8) ? take<uint16_t>() : kSizes[below(std::size(kSizes))];
  }

  // Usually the value that the protocol calls for.
  template <class T>
  T mostly(T proper) {
    return one_in(16) ? take<T>() : proper;
  }

 private:
  std::span<const uint8_t> rest_;
};

}  // namespace fuzz
