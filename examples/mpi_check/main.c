// An ordinary MPI program that checks every byte it receives. It needs two ranks or more.
//   usage: mpi_check [--skip] [PHASE...]
// Runs every phase, or those named, or with --skip all but those named.
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "job.h"
#include "phases.h"

static const struct Phase {
  const char *name, *description;
  void (*run)(void);
} kPhases[] = {
    {"pairs", "first contact between all ranks at once", check_all_pairs},
    {"expected", "0 B to 16 MiB, receive posted first", check_expected},
    {"unexpected", "0 B to 16 MiB, message arrives first", check_unexpected},
    {"synchronous", "MPI_Ssend and MPI_Issend", check_synchronous},
    {"self", "sends to oneself", check_self},
    {"order", "bursts of mixed sizes keep their order", check_order},
    {"wildcards", "any source, any tag", check_wildcards},
    {"probe", "MPI_Probe and MPI_Iprobe", check_probe},
    {"mprobe", "MPI_Mprobe, MPI_Improbe and MPI_Mrecv", check_matched_probe},
    {"cancel", "a cancelled receive takes nothing", check_cancel},
    {"collectives", "broadcast, all-to-all, gather, reductions", check_collectives},
};
enum { PhaseCount = COUNT_OF(kPhases), StatusUsage = 2 };

// Returns false for a name that is no phase's.
static bool choose_phases(char** names, bool chosen[PhaseCount]) {
  const bool skip = *names && strcmp(*names, "--skip") == 0;
  if (skip) names++;
  for (int i = 0; i < PhaseCount; i++) chosen[i] = skip || !*names;
  for (; *names; names++) {
    int i = 0;
    while (i < PhaseCount && strcmp(kPhases[i].name, *names) != 0) i++;
    if (i == PhaseCount) return false;
    chosen[i] = !skip;
  }
  return true;
}

static void print_usage(void) {
  fputs("usage: mpi_check [--skip] [PHASE...], on two ranks or more. The phases:\n", stderr);
  for (int i = 0; i < PhaseCount; i++) {
    fprintf(stderr, "  %-12s %s\n", kPhases[i].name, kPhases[i].description);
  }
}

static void run_phase(const struct Phase* phase) {
  const double start = MPI_Wtime();
  job.phase = phase->name;
  phase->run();
  // Every rank has passed, and no wildcard is left to take a message of the next phase.
  MPI_Barrier(MPI_COMM_WORLD);
  if (job.rank != 0) return;
  printf("ok  %-12s %-42s %5.1f s\n", phase->name, phase->description, MPI_Wtime() - start);
  fflush(stdout);
}

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &job.rank);
  MPI_Comm_size(MPI_COMM_WORLD, &job.size);
  job.next = (job.rank + 1) % job.size;
  job.previous = (job.rank + job.size - 1) % job.size;

  bool chosen[PhaseCount];
  if (!choose_phases(argv + 1, chosen) || job.size < 2) {
    if (job.rank == 0) print_usage();
    MPI_Finalize();
    return StatusUsage;
  }
  for (int i = 0; i < PhaseCount; i++) {
    if (chosen[i]) run_phase(&kPhases[i]);
  }
  MPI_Finalize();
  if (job.rank == 0) printf("mpi_check: passed on %d ranks, and finalized\n", job.size);
  return EXIT_SUCCESS;
}
