#include "pattern.h"

#include <string.h>

#include "job.h"

// By words, because bytes are too slow for 16 MiB on an emulated processor.
enum { WordSize = sizeof(uint64_t) };

static uint64_t mix(uint64_t value) {
  value *= 0x9e3779b97f4a7c15;
  return value ^ (value >> 29);
}

static uint64_t word_at(int offset, uint64_t key) { return mix(key + (uint64_t)offset); }

uint64_t pattern_key(int source, int destination, int serial) {
  uint64_t key = 0;
  for (const char* letter = job.phase; *letter; letter++) key = mix(key + (uint64_t)*letter);
  key = mix(key + (uint64_t)source);
  key = mix(key + (uint64_t)destination);
  return mix(key + (uint64_t)serial);
}

static void write_words(unsigned char* bytes, int size, uint64_t key, uint64_t flipped_bits) {
  int offset = 0;
  for (; size - offset >= WordSize; offset += WordSize) {
    const uint64_t word = word_at(offset, key) ^ flipped_bits;
    memcpy(bytes + offset, &word, WordSize);
  }
  const uint64_t last = word_at(offset, key) ^ flipped_bits;
  memcpy(bytes + offset, &last, (size_t)(size - offset));
}

void pattern_fill(unsigned char* bytes, int size, uint64_t key) {
  write_words(bytes, size, key, 0);
}

void pattern_poison(unsigned char* bytes, int size, uint64_t key) {
  write_words(bytes, size, key, UINT64_MAX);
}

void pattern_check(const unsigned char* bytes, int size, uint64_t key) {
  for (int offset = 0; offset < size; offset += WordSize) {
    const uint64_t word = word_at(offset, key);
    if (size - offset >= WordSize && memcmp(bytes + offset, &word, WordSize) == 0) continue;
    const unsigned char* expected = (const unsigned char*)&word;
    for (int i = 0; i < WordSize && offset + i < size; i++) {
      if (bytes[offset + i] != expected[i]) {
        fail("byte %d of %d is 0x%02x, not 0x%02x", offset + i, size, bytes[offset + i],
             expected[i]);
      }
    }
  }
}
