#include "steps.h"

#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "../common/support.h"

// Of the numbers that follow `prefix` at the start of a line.
static double sum_in_files(const char* pattern, const char* prefix) {
  glob_t found = {0};
  double sum = 0;
  char line[128];
  glob(pattern, 0, NULL, &found);
  for (size_t i = 0; i < found.gl_pathc; i++) {
    FILE* file = fopen(found.gl_pathv[i], "re");
    if (!file) continue;
    while (fgets(line, sizeof line, file)) {
      if (strncmp(line, prefix, strlen(prefix)) == 0) sum += strtod(line + strlen(prefix), NULL);
    }
    fclose(file);
  }
  globfree(&found);
  return sum;
}

static double packets_now(void) {
  // The kernel keeps a device's counters for 10 ms.
  usleep(20000);
  return sum_in_files("/sys/class/infiniband/*/ports/*/hw_counters/sent_pkts", "");
}

static struct Steps of_process(void) {
  struct rusage usage;
  getrusage(RUSAGE_SELF, &usage);
  return (struct Steps){.system_calls = sum_in_files("/proc/self/io", "syscr:") +
                                        sum_in_files("/proc/self/io", "syscw:"),
                        .sleeps = (double)usage.ru_nvcsw};
}

struct Steps steps_now(void) {
  const double packets = packets_now();
  struct Steps steps = of_process();
  steps.packets = packets;
  return steps;
}

void steps_report(struct Steps before, size_t size, size_t round_trips) {
  const struct Steps after = of_process();
  const double count = (double)round_trips, packets = packets_now() - before.packets;
  if (packets > 0) report("packets_per_trip", size, packets / count);
  report("system_calls_per_trip", size, (after.system_calls - before.system_calls) / count);
  report("sleeps_per_trip", size, (after.sleeps - before.sleeps) / count);
}
