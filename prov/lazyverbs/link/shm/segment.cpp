#include "link/shm/segment.hpp"

#include <bit>

namespace lazyverbs::shm {

Result<Segment> Segment::map(const Descriptor& file, uint32_t ring_size, End end) {
  if (!std::has_single_bit(ring_size) || ring_size < std::max<size_t>(kSmallestRing, page_size()) ||
      ring_size > kLargestRing || !is_safe_to_map(file, file_size(ring_size))) {
    return Failure{-FI_EINVAL};
  }
  Segment segment;
  segment.ring_size_ = ring_size;
  segment.own_ = static_cast<size_t>(end);
  auto reserved = Mapping::create(segment.ring_offset(2), -1, PROT_NONE);
  if (!reserved) return reserved.failure();
  Mapping& memory = segment.memory_ = reserved.take();
  int error = memory.overlay(0, page_size(), file.get(), 0);
  for (size_t index = 0; index < 2 && error == 0; ++index) {
    const size_t offset = segment.ring_offset(index);
    const size_t in_file = page_size() + index * ring_size;
    error = memory.overlay(offset, ring_size, file.get(), in_file);
    if (error == 0) error = memory.overlay(offset + ring_size, overhang(), file.get(), in_file);
  }
  if (error != 0) return Failure{error};
  segment.own_post().own_address = reinterpret_cast<uintptr_t>(&segment.own_post());
  return segment;
}

}  // namespace lazyverbs::shm
