// The unit tests replace new and delete, to see what the provider allocates and to refuse it.
#pragma once

#include <cstddef>

namespace unit {

struct Heap {
  ptrdiff_t bytes_in_use = 0;
  bool exhausted = false;
  // Watching ends when the address is given out again.
  const void* watched = nullptr;
  int frees_of_watched = 0;
};

// The calling thread's.
Heap& heap();

}  // namespace unit
