// One checked message between each pair of ranks that a pattern names, all at once.
#pragma once

#include "job.h"

enum Pattern { AllToFirst, FirstToAll, AllToAll };

struct Exchange {
  struct Job* job;
  size_t largest_size;
  uint64_t round;
  char *out, *in;
  struct fi_context2* contexts;
};

// Takes the memory now, so that it is not mistaken for the provider's later.
struct Exchange exchange_prepare(struct Job* job, size_t largest_size);
// Called by every process, with a size of at least 8. Returns the seconds until all had finished.
double exchange_run(struct Exchange* exchange, enum Pattern pattern, size_t size);
