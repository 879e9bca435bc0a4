// Payloads that differ by position and by seed, so that stale or misplaced bytes show.
#pragma once

#include <stdint.h>

#include "../common/support.h"

static inline uint8_t payload_byte(size_t index, unsigned seed) {
  return (uint8_t)(((uint32_t)index * 2654435761U >> 24) + seed);
}

static inline void payload_fill(uint8_t* data, size_t size, unsigned seed) {
  for (size_t i = 0; i < size; i++) data[i] = payload_byte(i, seed);
}

static inline void payload_check(const uint8_t* data, size_t size, unsigned seed) {
  for (size_t i = 0; i < size; i++) {
    if (data[i] != payload_byte(i, seed)) fail("a message", "it arrived changed");
  }
}
