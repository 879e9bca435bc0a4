#include "transport/shm/segment.hpp"

namespace lazyverbs::shm {

namespace {

size_t round_up(size_t size, size_t unit) { return (size + unit - 1) / unit * unit; }

constexpr size_t kCtlsSize = 2 * sizeof(FifoCtl);

// A view in which each ring is followed by its own start.
Result<Mapping> map_mirrored(const Fd& file, size_t ring_size, size_t page, size_t stride) {
  auto memory = Mapping::create(page + 2 * stride, -1, PROT_NONE);
  if (!memory) return memory;
  int error = memory->overlay(0, page, file.get(), 0);
  for (size_t index = 0; index < 2 && error == 0; ++index) {
    const size_t offset = page + index * stride;
    const size_t in_file = page + index * ring_size;
    error = memory->overlay(offset, ring_size, file.get(), in_file);
    if (error == 0)
      error = memory->overlay(offset + ring_size, stride - ring_size, file.get(), in_file);
  }
  if (error != 0) return Failure{error};
  return memory;
}

}  // namespace

// With pages of 4 KiB, this keeps an endpoint's share of memory under 2 MiB up to 80 peers.
uint32_t Segment::affordable_ring_size(size_t ring_bytes, size_t page) {
  constexpr uint32_t kLarge = 128 << 10;
  constexpr uint32_t kMedium = 32 << 10;
  if (ring_bytes < 4 * kLarge) return kLarge;
  return ring_bytes < 4 * kLarge + 8 * kMedium && page <= kMedium ? kMedium : kSmallestRing;
}

size_t Segment::file_size(uint32_t ring_size, size_t page) {
  return ring_size >= page ? page + 2 * size_t{ring_size}
                           : round_up(kCtlsSize + 2 * (ring_size + kMaxRecordSpan), page);
}

Result<Segment> Segment::map(const Fd& file, uint32_t ring_size, End end, size_t page) {
  if (!std::has_single_bit(ring_size) || ring_size < kSmallestRing || ring_size > kLargestRing ||
      !is_safe_to_map(file, file_size(ring_size, page))) {
    return Failure{-FI_EINVAL};
  }
  const bool is_mirrored = ring_size >= page;
  const size_t stride = ring_size + (is_mirrored ? round_up(kMaxRecordSpan, page) : kMaxRecordSpan);
  auto memory = is_mirrored ? map_mirrored(file, ring_size, page, stride)
                            : Mapping::create(file_size(ring_size, page), file.get());
  if (!memory) return memory.failure();

  Segment segment;
  segment.memory_ = memory.take();
  segment.ring_size_ = ring_size;
  segment.first_ring_ = static_cast<uint32_t>(is_mirrored ? page : kCtlsSize);
  segment.ring_stride_ = static_cast<uint32_t>(stride);
  segment.own_ = static_cast<size_t>(end);
  segment.own_ctl().own_address = reinterpret_cast<uintptr_t>(&segment.own_ctl());
  return segment;
}

}  // namespace lazyverbs::shm
