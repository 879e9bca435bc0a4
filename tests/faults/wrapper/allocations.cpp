// Allocators. Each hands on to the next of its kind, so that a sanitizer still sees matched pairs.
#include <sys/mman.h>

#include <cstdlib>
#include <cstring>
#include <new>

#include "faults/wrapper/interpose.hpp"

#define NEXT(mangled_name, ...)                                                 \
  ([] {                                                                         \
    static void* const kFunction = ::wrapper::find_real(mangled_name, nullptr); \
    return reinterpret_cast<__VA_ARGS__>(kFunction);                            \
  }())

namespace {

using Allocator = void* (*)(size_t, const std::nothrow_t&);
using Releaser = void (*)(void*);

Allocator next_new() { return NEXT("_ZnwmRKSt9nothrow_t", Allocator); }
Allocator next_array_new() { return NEXT("_ZnamRKSt9nothrow_t", Allocator); }

// The C++ library builds its other forms on the plain operator new, which is ours. A sanitizer has
// a full set of its own.
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define IS_SANITIZED true
#else
#define IS_SANITIZED false
#endif

void* allocate(Allocator (*next)(), size_t size, const void* caller) {
  if (wrapper::allocation_fails("operator new", caller)) return nullptr;
  void* block = IS_SANITIZED ? next()(size, std::nothrow) : std::malloc(size != 0 ? size : 1);
  wrapper::note_block(block, size, caller);
  return block;
}

void* allocate_aligned(size_t size, std::align_val_t alignment, const void* caller) {
  using Aligned = void* (*)(size_t, std::align_val_t, const std::nothrow_t&);
  if (wrapper::allocation_fails("operator new", caller)) return nullptr;
  void* block = IS_SANITIZED ? NEXT("_ZnwmSt11align_val_tRKSt9nothrow_t", Aligned)(size, alignment,
                                                                                   std::nothrow)
                             : std::aligned_alloc(static_cast<size_t>(alignment), size);
  wrapper::note_block(block, size, caller);
  return block;
}

void release_aligned(void* block, std::align_val_t alignment) {
  using Aligned = void (*)(void*, std::align_val_t);
  wrapper::forget_block(block);
  IS_SANITIZED ? NEXT("_ZdlPvSt11align_val_t", Aligned)(block, alignment) : std::free(block);
}

void* or_throw(void* block) {
  if (block == nullptr) throw std::bad_alloc();
  return block;
}

void release(void* block) {
  wrapper::forget_block(block);
  IS_SANITIZED ? NEXT("_ZdlPv", Releaser)(block) : std::free(block);
}

void release_array(void* block) {
  wrapper::forget_block(block);
  IS_SANITIZED ? NEXT("_ZdaPv", Releaser)(block) : std::free(block);
}

}  // namespace

void* operator new(size_t size) { return or_throw(allocate(next_new, size, CALLER)); }
void* operator new[](size_t size) { return or_throw(allocate(next_array_new, size, CALLER)); }
void* operator new(size_t size, const std::nothrow_t&) noexcept {
  return allocate(next_new, size, CALLER);
}
void* operator new[](size_t size, const std::nothrow_t&) noexcept {
  return allocate(next_array_new, size, CALLER);
}
void operator delete(void* block) noexcept { release(block); }
void operator delete(void* block, size_t) noexcept { release(block); }
void operator delete[](void* block) noexcept { release_array(block); }
void operator delete[](void* block, size_t) noexcept { release_array(block); }
void* operator new(size_t size, std::align_val_t alignment) {
  return or_throw(allocate_aligned(size, alignment, CALLER));
}
void operator delete(void* block, std::align_val_t alignment) noexcept {
  release_aligned(block, alignment);
}
void operator delete(void* block, size_t, std::align_val_t alignment) noexcept {
  release_aligned(block, alignment);
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name,readability-identifier-naming)
extern "C" {

// A sanitizer needs this one before it can run any code of ours.
#if !IS_SANITIZED
void* __libc_malloc(size_t size);

EXPORTED void* malloc(size_t size) noexcept {
  return wrapper::allocation_fails("malloc", CALLER) ? nullptr : __libc_malloc(size);
}
#endif

EXPORTED char* strdup(const char* text) noexcept {
  return wrapper::allocation_fails("strdup", CALLER) ? nullptr : REAL(strdup, nullptr)(text);
}

EXPORTED void* mmap(void* start, size_t size, int access, int flags, int descriptor,
                    off_t offset) noexcept {
  if (wrapper::allocation_fails("mmap", CALLER)) return MAP_FAILED;
  return REAL(mmap, nullptr)(start, size, access, flags, descriptor, offset);
}
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name,readability-identifier-naming)
