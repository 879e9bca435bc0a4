#include "support.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <time.h>

void fail(const char* what, const char* why) {
  fprintf(stderr, "%s: %s\n", what, why);
  exit(EXIT_FAILURE);
}

void fail_call(const char* call) { fail(call, strerror(errno)); }

// Mapped, so that the benchmark's own memory stays out of the heap that it measures.
static void* map(size_t size, int sharing) {
  void* memory = mmap(NULL, size, PROT_READ | PROT_WRITE, sharing | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) fail_call("mmap");
  return memory;
}

void* allocate(size_t size) { return memset(map(size, MAP_PRIVATE), 0, size); }
void* allocate_shared(size_t size) { return map(size, MAP_SHARED); }

void lift_limits(void) {
  const int resources[] = {RLIMIT_NOFILE, RLIMIT_MEMLOCK};
  for (size_t i = 0; i < sizeof resources / sizeof *resources; i++) {
    struct rlimit limit;
    if (getrlimit(resources[i], &limit)) fail_call("getrlimit");
    limit.rlim_cur = limit.rlim_max;
    if (setrlimit(resources[i], &limit)) fail_call("setrlimit");
  }
}

size_t parse_count(const char* text, size_t least, size_t most) {
  char* end = NULL;
  const size_t count = strtoul(text, &end, 10);
  if (end != text && *end == '\0' && count >= least && count <= most) return count;
  char why[80];
  snprintf(why, sizeof why, "not a whole number from %zu to %zu", least, most);
  fail(text, why);
}

double seconds_now(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

double fastest_seconds(int calls, void (*batch)(void* argument), void* argument) {
  double best = 0;
  for (int call = 0; call < calls; call++) {
    const double start = seconds_now();
    batch(argument);
    const double seconds = seconds_now() - start;
    if (call == 0 || seconds < best) best = seconds;
  }
  return best;
}

void report(const char* metric, size_t at, double value) {
  printf("%s\t%zu\t%.9g\n", metric, at, value);
  fflush(stdout);
}

void report_version(const char* version) {
  printf("version\t0\t%s\n", version);
  fflush(stdout);
}
