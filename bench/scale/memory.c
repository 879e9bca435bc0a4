#include "memory.h"

#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "../common/support.h"

static FILE* open_file(const char* name) {
  FILE* file = fopen(name, "r");
  if (!file) fail_call(name);
  return file;
}

double memory_bytes_of(const char* label, const char* line) {
  const size_t length = strlen(label);
  return strncmp(line, label, length) == 0 ? 1024 * strtod(line + length, NULL) : 0;
}

struct Memory memory_now(void) {
  malloc_trim(0);
  const struct mallinfo2 heap = mallinfo2();
  struct Memory memory = {.heap = (double)(heap.uordblks + heap.hblkhd)};
  FILE* status = open_file("/proc/self/status");
  for (char line[512]; fgets(line, sizeof line, status);)
    memory.pinned += memory_bytes_of("VmPin:", line);
  fclose(status);
  // The counters in `status` lag; these are exact.
  FILE* totals = open_file("/proc/self/smaps_rollup");
  for (char line[512]; fgets(line, sizeof line, totals);) {
    memory.resident += memory_bytes_of("Anonymous:", line);
  }
  fclose(totals);
  return memory;
}

struct Memory memory_since(struct Memory before) {
  const struct Memory now = memory_now();
  return (struct Memory){now.heap - before.heap, now.resident - before.resident,
                         now.pinned - before.pinned};
}
