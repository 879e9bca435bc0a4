// Byte ranges, and copying to and from an application's iovecs.
#pragma once

#include <sys/uio.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>

namespace lazyverbs {

using Bytes = std::span<const std::byte>;
using MutableBytes = std::span<std::byte>;

template <class T>
Bytes bytes_of(const T& value) {
  return std::as_bytes(std::span(&value, 1));
}

// From about 2 KiB, glibc copies with `rep movsb`. On AMD's processors that takes a fifth longer
// than its vector loop for a packet that passes between cores.
[[gnu::noinline]] inline void copy_in_pieces(std::byte* out, const std::byte* in,
                                             size_t size) noexcept {
  constexpr size_t kLargestInPieces = 16 << 10;
  size_t piece = size <= kLargestInPieces ? 2048 : size;
  // Or the compiler would use that instruction itself.
  asm("" : "+r"(piece));
  for (; size > piece; out += piece, in += piece, size -= piece) std::memcpy(out, in, piece);
  std::memcpy(out, in, size);
}

// memcpy without the call for the sizes where it would dominate. Null is fine with size zero.
inline void copy_bytes(void* to, const void* from, size_t size) {
  auto* out = static_cast<std::byte*>(to);
  const auto* in = static_cast<const std::byte*>(from);
  if (size - 8 <= 8) {
    std::memcpy(out, in, 8);
    std::memcpy(out + size - 8, in + size - 8, 8);
  } else if (size - 1 < 2048) {
    std::memcpy(out, in, size);
  } else if (size != 0) {
    copy_in_pieces(out, in, size);
  }
}

// Up to a few hundred bytes it never calls, so that the caller saves no registers for it.
template <size_t Most>
[[gnu::always_inline]] inline void copy_up_to(void* to, const void* from, size_t size) {
  if constexpr (Most > 512) return copy_bytes(to, from, size);
  auto* out = static_cast<std::byte*>(to);
  const auto* in = static_cast<const std::byte*>(from);
  const auto both_ends = [=](auto word) __attribute__((always_inline)) {
    std::memcpy(out, in, sizeof word);
    std::memcpy(out + size - sizeof word, in + size - sizeof word, sizeof word);
  };
  if (size - 8 <= 8) [[likely]] {  // NOLINT(bugprone-branch-clone): the types differ.
    both_ends(uint64_t());
  } else if (size > 16) {
    for (size_t done = 0; done + 16 < size; done += 16) {
      std::memcpy(out + done, in + done, 16);
      // Keeps the compiler from turning the loop into a call.
      asm("" : "+r"(done));
    }
    std::memcpy(out + size - 16, in + size - 16, 16);
  } else if (size >= 4) {
    both_ends(uint32_t());
  } else if (size != 0) {
    out[size / 2] = in[size / 2];
    both_ends(uint8_t());
  }
}

// Inside the provider, device memory has addresses in the kernel's half, which no processor can
// follow. verbs/device_memory.hpp gives them out.
inline bool is_device_address(const void* address) {
  return reinterpret_cast<intptr_t>(address) < 0;
}

// An application's buffer, in up to kMaxParts parts.
class IoVec {
 public:
  static constexpr size_t kMaxParts = 4;

  IoVec() = default;
  IoVec(const void* base, size_t size) { assign(base, size); }
  explicit IoVec(Bytes bytes) : IoVec(bytes.data(), bytes.size()) {}
  // The first is not empty.
  IoVec(Bytes first, Bytes second) : IoVec(first) {
    size_ += second.size();
    parts_[1] = {const_cast<std::byte*>(second.data()), second.size()};
  }

  void assign(const void* base, size_t size) {
    size_ = size;
    parts_[0] = {const_cast<void*>(base), size};
  }

  // False if there are too many parts, or their sum overflows.
  [[nodiscard]] bool assign(std::span<const iovec> parts) {
    if (parts.size() > kMaxParts) return false;
    assign(nullptr, 0);
    size_t used = 0;
    for (const iovec& part : parts) {
      if (part.iov_len == 0) continue;
      if (__builtin_add_overflow(size_, part.iov_len, &size_)) return false;
      parts_[used++] = part;
    }
    return true;
  }

  // There must be room for another part, which is not empty.
  void append(void* base, size_t size) {
    iovec* part = parts_.data();
    for (size_t before = 0; before < size_; ++part) before += part->iov_len;
    *part = {base, size};
    size_ += size;
  }

  size_t size() const { return size_; }
  void* base() const { return parts_[0].iov_base; }
  size_t first_size() const { return parts_[0].iov_len; }

  // Empty parts are not counted.
  size_t part_size(size_t index, size_t limit) const {
    return std::min(parts_[index].iov_len, limit);
  }

  bool has_device_part() const {
    const iovec* part = parts_.data();
    for (size_t before = 0; before < size_; before += (part++)->iov_len) {
      if (is_device_address(part->iov_base)) return true;
    }
    return false;
  }

  // The contiguous run that starts at `offset`, which must be below size(), cut to `limit`.
  MutableBytes run_at(size_t offset, size_t limit) const {
    const iovec* part = parts_.data();
    for (; offset >= part->iov_len; ++part) offset -= part->iov_len;
    return {static_cast<std::byte*>(part->iov_base) + offset,
            std::min(limit, part->iov_len - offset)};
  }

  // These two are for host memory. `out` may overlap the buffer.
  void read(size_t offset, MutableBytes out) const {
    while (!out.empty()) {
      const MutableBytes run = run_at(offset, out.size());
      std::memmove(out.data(), run.data(), run.size());
      offset += run.size();
      out = out.subspan(run.size());
    }
  }

  // Drops what does not fit.
  void write(size_t offset, Bytes in) const {
    while (!in.empty() && offset < size_) {
      const MutableBytes run = run_at(offset, in.size());
      copy_in_pieces(run.data(), in.data(), run.size());
      offset += run.size();
      in = in.subspan(run.size());
    }
  }

 private:
  size_t size_ = 0;
  // The parts in use are those that add up to size_.
  std::array<iovec, kMaxParts> parts_{};
};

// A range within an IoVec.
struct IoSlice {
  const IoVec* list = nullptr;
  size_t offset = 0;
  size_t size = 0;
  // The application's descriptor for them, if they stay unchanged until they have been sent.
  const void* desc = nullptr;

  static IoSlice all_of(const IoVec& list) { return {&list, 0, list.size()}; }

  // For one that lies in one part.
  MutableBytes run() const { return list->run_at(offset, size); }

  void copy_to(std::byte* out) const {
    for (size_t done = 0; done < size;) {
      const MutableBytes run = list->run_at(offset + done, size - done);
      copy_in_pieces(out + done, run.data(), run.size());
      done += run.size();
    }
  }
};

}  // namespace lazyverbs
