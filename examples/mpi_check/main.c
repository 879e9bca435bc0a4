// An ordinary MPI program that checks every byte it receives. It needs two ranks or more.
//   usage: mpi_check [--seconds N] [PHASE|GROUP...] [--skip PHASE|GROUP...]
// The default is the group `messages`, which needs neither windows nor threads from the library.
// With --seconds, it repeats the phases until so much time has passed.
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "job.h"
#include "phases.h"

static const struct Phase {
  const char *name, *group, *description;
  void (*run)(void);
} kPhases[] = {
    {"pairs", "messages", "first contact between all ranks at once", check_all_pairs},
    {"expected", "messages", "0 B to 16 MiB, receive posted first", check_expected},
    {"unexpected", "messages", "0 B to 16 MiB, message arrives first", check_unexpected},
    {"synchronous", "messages", "MPI_Ssend and MPI_Issend", check_synchronous},
    {"self", "messages", "sends to oneself", check_self},
    {"order", "messages", "bursts of mixed sizes keep their order", check_order},
    {"wildcards", "messages", "any source, any tag", check_wildcards},
    {"probe", "messages", "MPI_Probe and MPI_Iprobe", check_probe},
    {"mprobe", "messages", "MPI_Mprobe, MPI_Improbe and MPI_Mrecv", check_matched_probe},
    {"cancel", "messages", "a cancelled receive takes nothing", check_cancel},
    {"collectives", "messages", "broadcast, all-to-all, gather, reductions", check_collectives},
    {"fence", "windows", "put and get between fences", check_fence},
    {"pscw", "windows", "post, start, complete and wait", check_post_start},
    {"locks", "windows", "flushes, and an exclusive lock", check_locks},
    {"dynamic", "windows", "the same on a dynamic window", check_dynamic},
    {"accumulate", "windows", "accumulates from all ranks, and in order", check_accumulate},
    {"fetch", "windows", "MPI_Fetch_and_op on one word", check_fetch_and_op},
    {"swap", "windows", "MPI_Compare_and_swap on one word", check_compare_and_swap},
    {"multiple", "threads", "MPI_THREAD_MULTIPLE: messages and a window", check_threads},
};
enum { PhaseCount = COUNT_OF(kPhases), StatusUsage = 2 };

// Returns false for a name that is no phase's or group's.
static bool mark_phases(const char* name, bool value, bool chosen[PhaseCount]) {
  bool is_known = false;
  for (int i = 0; i < PhaseCount; i++) {
    if (strcmp(kPhases[i].name, name) != 0 && strcmp(kPhases[i].group, name) != 0) continue;
    chosen[i] = value;
    is_known = true;
  }
  return is_known;
}

static bool choose_phases(char** names, bool chosen[PhaseCount]) {
  bool is_skipping = false;
  if (!*names || strcmp(*names, "--skip") == 0) mark_phases("messages", true, chosen);
  for (; *names; names++) {
    if (strcmp(*names, "--skip") == 0) {
      is_skipping = true;
    } else if (!mark_phases(*names, !is_skipping, chosen)) {
      return false;
    }
  }
  return true;
}

// Only where it is needed, because it changes what the library asks of the provider.
static int thread_level(const bool chosen[PhaseCount]) {
  for (int i = 0; i < PhaseCount; i++) {
    if (chosen[i] && strcmp(kPhases[i].group, "threads") == 0) return MPI_THREAD_MULTIPLE;
  }
  return MPI_THREAD_SINGLE;
}

static void print_usage(void) {
  fputs(
      "usage: mpi_check [--seconds N] [PHASE|GROUP...] [--skip PHASE|GROUP...], on two ranks or "
      "more\n",
      stderr);
  for (int i = 0; i < PhaseCount; i++) {
    fprintf(stderr, "  %-12s %-9s %s\n", kPhases[i].name, kPhases[i].group, kPhases[i].description);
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

// Rank 0's clock decides for all.
static bool is_time_left(double end) {
  int is_left = MPI_Wtime() < end;
  MPI_Bcast(&is_left, 1, MPI_INT, 0, MPI_COMM_WORLD);
  return is_left;
}

int main(int argc, char** argv) {
  bool chosen[PhaseCount] = {false};
  const bool repeats = argc > 2 && strcmp(argv[1], "--seconds") == 0;
  char* rest = "";
  const double seconds = repeats ? strtod(argv[2], &rest) : 0;
  const bool is_understood = !*rest && choose_phases(argv + (repeats ? 3 : 1), chosen);
  int granted = 0;
  MPI_Init_thread(&argc, &argv, thread_level(chosen), &granted);
  MPI_Comm_rank(MPI_COMM_WORLD, &job.rank);
  MPI_Comm_size(MPI_COMM_WORLD, &job.size);
  job.next = (job.rank + 1) % job.size;
  job.previous = (job.rank + job.size - 1) % job.size;

  if (!is_understood || job.size < 2) {
    if (job.rank == 0) print_usage();
    MPI_Finalize();
    return StatusUsage;
  }
  const double end = MPI_Wtime() + seconds;
  do {
    for (int i = 0; i < PhaseCount; i++) {
      if (chosen[i]) run_phase(&kPhases[i]);
    }
  } while (repeats && is_time_left(end));
  MPI_Finalize();
  if (job.rank == 0) printf("mpi_check: passed on %d ranks, and finalized\n", job.size);
  return EXIT_SUCCESS;
}
