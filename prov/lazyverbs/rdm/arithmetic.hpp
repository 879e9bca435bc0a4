// The atomic operations of fi_atomic(3), as the target's CPU carries them out.
#pragma once

#include <cstddef>
#include <cstdint>

namespace lazyverbs {

enum class AtomicKind : uint8_t { Write, Fetch, Compare };

// It holds libfabric's own numbers, so that those of a newer libfabric than ours keep working.
struct AtomicOperation {
  AtomicKind kind;
  uint8_t op;
  uint8_t datatype;

  // Zero if there is no such operation.
  size_t element_size() const;
  bool has_operand() const;
  uint64_t needed_access() const;

  struct Arrays {
    std::byte* target;
    const std::byte* operand;
    const std::byte* compare;
    std::byte* result;
  };
  // Each element changes atomically. Arrays that the operation does not use may be null.
  void apply(const Arrays& arrays, size_t count) const;
};

}  // namespace lazyverbs
