#include "support/spawning.hpp"

#ifdef __SANITIZE_ADDRESS__

#include <pthread.h>

#include <cstddef>
#include <cstdlib>

namespace {

bool is_about_to_exec = false;
// Such a child copies the list of its environment.
constexpr size_t kArenaUnits = 8192;
std::max_align_t arena[kArenaUnits];
size_t units_used = 0;

}  // namespace

// ASan calls these two before it can run instrumented code.
extern "C" {

void* __interceptor_malloc(size_t size) noexcept;
void __interceptor_free(void* block) noexcept;

// It must hand on by a jump: LeakSanitizer excuses the dynamic linker's blocks by their caller.
[[gnu::visibility("default"), gnu::no_sanitize("address", "undefined"),
  gnu::optimize("O2", "optimize-sibling-calls")]]
void* malloc(size_t size) noexcept {
  if (!is_about_to_exec) return __interceptor_malloc(size);
  const size_t units = (size / sizeof *arena) + 1;
  if (units > kArenaUnits - units_used) return nullptr;
  units_used += units;
  return &arena[units_used - units];
}

[[gnu::visibility("default"), gnu::no_sanitize("address", "undefined")]]
void free(void* block) noexcept {
  if (!is_about_to_exec) __interceptor_free(block);
}
}

void support::keep_children_out_of_asan() {
  pthread_atfork(nullptr, nullptr, [] { is_about_to_exec = true; });
}

#else

void support::keep_children_out_of_asan() {}

#endif
