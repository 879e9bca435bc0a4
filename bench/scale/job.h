// A job of many endpoints in several processes of this machine, numbered like ranks.
#pragma once

#include <stdatomic.h>
#include <stdbool.h>

#include "../common/rdm.h"

enum { MaxRanks = 2048 };

// Shared by the processes.
struct Board {
  atomic_size_t arrivals;
  pid_t last_process;  // For a test that stops it.
  char names[MaxRanks][RdmNameSize];
};

// One process's part: the ranks from `first` on.
struct Job {
  struct Board* board;
  uint64_t caps;
  size_t processes, ranks, first, count, barriers;
  struct RdmDomain domain;
  struct RdmEndpoint endpoints[MaxRanks];
  fi_addr_t addresses[MaxRanks];
  // Posted and not completed, over all of this process's endpoints.
  size_t pending;
};

// Runs `body` in each process, once every rank knows every name. The first process has
// `ranks_in_first` ranks, and the others share the rest. Fails if any process does.
void job_run(size_t processes, size_t ranks, size_t ranks_in_first, void (*body)(struct Job*));
// With capabilities beyond tagged messages.
void job_run_with(uint64_t caps, size_t processes, size_t ranks, size_t ranks_in_first,
                  void (*body)(struct Job*));
// Polls each endpoint once, and naps if that brought nothing: ranks outnumber cores.
void job_progress(struct Job* job);
void job_barrier(struct Job* job);
// Sleeps instead of polling, to leave the machine to a process that measures.
void job_quiet_barrier(struct Job* job);
