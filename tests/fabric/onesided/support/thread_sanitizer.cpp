// Criterion 2.4 maps its arena at an address that it draws with rand_r, and gives up when
// ThreadSanitizer has reserved the few that it tries. This steers it to where programs may map.
#if defined(__SANITIZE_THREAD__) && defined(__x86_64__)

#include <cstdlib>

// The address is 0x2000'0000'0000 plus the draw times 16 MiB: here, just past 0x5500'0000'0000.
extern "C" [[gnu::visibility("default")]] int rand_r(unsigned* seed) noexcept {
  return static_cast<int>(0x350000U + (++*seed & 0xfffU));
}

#endif
