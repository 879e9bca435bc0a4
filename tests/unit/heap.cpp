#include "unit/heap.hpp"

#include <malloc.h>

#include <cstdlib>
#include <new>

namespace {

constinit thread_local unit::Heap state;

void* allocate(size_t size, std::align_val_t alignment = {}) {
  void* block = nullptr;
  if (!state.exhausted)
    block = alignment == std::align_val_t{} ? std::malloc(size)
                                            : memalign(static_cast<size_t>(alignment), size);
  state.bytes_in_use += static_cast<ptrdiff_t>(malloc_usable_size(block));
  if (block != nullptr && block == state.watched) state.watched = nullptr;
  return block;
}

void* allocate_or_throw(size_t size, std::align_val_t alignment = {}) {
  void* block = allocate(size, alignment);
  if (block == nullptr) throw std::bad_alloc();
  return block;
}

void release(void* block) {
  if (block != nullptr && block == state.watched && ++state.frees_of_watched > 1) return;
  state.bytes_in_use -= static_cast<ptrdiff_t>(malloc_usable_size(block));
  std::free(block);
}

}  // namespace

unit::Heap& unit::heap() { return state; }

// All the forms, since a sanitizer's own would not pair with ours.
void* operator new(size_t size) { return allocate_or_throw(size); }
void* operator new[](size_t size) { return allocate_or_throw(size); }
void* operator new(size_t size, const std::nothrow_t&) noexcept { return allocate(size); }
void* operator new[](size_t size, const std::nothrow_t&) noexcept { return allocate(size); }
void operator delete(void* block) noexcept { release(block); }
void operator delete[](void* block) noexcept { release(block); }
void operator delete(void* block, size_t) noexcept { release(block); }
void operator delete[](void* block, size_t) noexcept { release(block); }
void* operator new(size_t size, std::align_val_t alignment) {
  return allocate_or_throw(size, alignment);
}
void operator delete(void* block, std::align_val_t) noexcept { release(block); }
void operator delete(void* block, size_t, std::align_val_t) noexcept { release(block); }
