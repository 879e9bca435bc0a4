#include "census.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "../common/support.h"
#include "memory.h"

enum { MaxMappings = 1 << 19 };

struct Mapping {
  unsigned long inode;
  double extent;        // How far into its file it reaches.
  double proportional;  // Each touched page, divided by the processes that map it.
};

struct Census {
  atomic_size_t count;
  struct Mapping mappings[MaxMappings];
};

struct Census* census_create(void) { return allocate_shared(sizeof(struct Census)); }

// A heading is "START-END PERMISSIONS OFFSET DEVICE INODE NAME".
static struct Mapping* add_mapping(struct Census* census, char* heading) {
  const size_t index = census->count++;
  if (index >= MaxMappings) fail("the ranks", "they have too many mappings");
  char* rest = NULL;
  const unsigned long start = strtoul(heading, &rest, 16), end = strtoul(rest + 1, &rest, 16);
  const unsigned long offset = strtoul(rest + strlen(" rw-s "), &rest, 16);
  census->mappings[index] =
      (struct Mapping){.inode = strtoul(rest + 1 + strcspn(rest + 1, " "), NULL, 10),
                       .extent = (double)(offset + end - start)};
  return &census->mappings[index];
}

void census_add_this_process(struct Census* census) {
  struct Mapping* mapping = NULL;
  FILE* file = fopen("/proc/self/smaps", "r");
  if (!file) fail_call("/proc/self/smaps");
  for (char line[1024]; fgets(line, sizeof line, file);) {
    if (line[strcspn(line, "-:")] == '-') {
      mapping =
          strstr(line, " /memfd:") || strstr(line, " /dev/shm/") ? add_mapping(census, line) : NULL;
    } else if (mapping) {
      mapping->proportional += memory_bytes_of("Pss:", line);
    }
  }
  fclose(file);
}

static int by_file_and_longest_first(const void* left, const void* right) {
  const struct Mapping *a = left, *b = right;
  if (a->inode != b->inode) return a->inode < b->inode ? -1 : 1;
  return (a->extent < b->extent) - (a->extent > b->extent);
}

void census_report(struct Census* census, size_t ranks) {
  struct Mapping* mappings = census->mappings;
  double touched = 0, whole = 0, largest = 0;
  if (census->count == 0) fail("the ranks", "they share no memory");
  qsort(mappings, census->count, sizeof *mappings, by_file_and_longest_first);
  for (size_t i = 0; i < census->count; i++) {
    touched += mappings[i].proportional;
    if (i == 0 || mappings[i].inode != mappings[i - 1].inode) whole += mappings[i].extent;
    if (mappings[i].extent > largest) largest = mappings[i].extent;
  }
  report("shared_bytes_per_rank", ranks, touched / (double)ranks);
  report("segment_bytes_per_rank", ranks, whole / (double)ranks);
  report("largest_segment_bytes", ranks, largest);
}
