#include "memory.h"

#include <malloc.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "../common/support.h"

static FILE* open_file(const char* name) {
  FILE* file = fopen(name, "r");
  if (!file) fail_call(name);
  return file;
}

// The bytes on a line such as "VmPin:  4 kB", or 0 if it has another label.
static double bytes_of(const char* label, const char* line) {
  const size_t length = strlen(label);
  return strncmp(line, label, length) == 0 ? 1024 * strtod(line + length, NULL) : 0;
}

struct Memory memory_now(void) {
  malloc_trim(0);
  const struct mallinfo2 heap = mallinfo2();
  struct Memory memory = {.heap = (double)(heap.uordblks + heap.hblkhd)};
  FILE* status = open_file("/proc/self/status");
  for (char line[512]; fgets(line, sizeof line, status);) memory.pinned += bytes_of("VmPin:", line);
  fclose(status);
  // The counters in `status` lag; these are exact.
  FILE* totals = open_file("/proc/self/smaps_rollup");
  for (char line[512]; fgets(line, sizeof line, totals);) {
    memory.resident += bytes_of("Anonymous:", line);
  }
  fclose(totals);
  return memory;
}

struct Memory memory_since(struct Memory before) {
  const struct Memory now = memory_now();
  return (struct Memory){now.heap - before.heap, now.resident - before.resident,
                         now.pinned - before.pinned};
}

struct SharedMemory shared_memory_now(void) {
  struct SharedMemory shared = {0};
  bool counts = false;
  FILE* mappings = open_file("/proc/self/smaps");
  for (char line[1024]; fgets(line, sizeof line, mappings);) {
    const bool is_heading = line[strcspn(line, "-:")] == '-';
    if (is_heading) counts = strstr(line, " /memfd:") || strstr(line, " /dev/shm/");
    if (!counts) continue;
    const double size = bytes_of("Size:", line);
    if (size > shared.largest_mapping) shared.largest_mapping = size;
    shared.proportional += bytes_of("Pss:", line);
  }
  fclose(mappings);
  return shared;
}
