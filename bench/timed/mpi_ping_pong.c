// Half the round trip of MPI_Send and MPI_Recv between two ranks on one machine.
//
// usage: mpi_ping_pong MILLISECONDS SIZE...
#include <mpi.h>
#include <stdlib.h>
#include <string.h>

#include "distance.h"
#include "payload.h"

static int rank;

static size_t agree(size_t ours) {
  MPI_Bcast(&ours, sizeof ours, MPI_BYTE, 0, MPI_COMM_WORLD);
  MPI_Barrier(MPI_COMM_WORLD);
  return ours;
}

static double time_round_trips(const uint8_t* out, uint8_t* in, int size, long repeats) {
  MPI_Barrier(MPI_COMM_WORLD);
  const double start = seconds_now();
  for (long i = 0; i < repeats; i++) {
    if (rank == 0) MPI_Send(out, size, MPI_BYTE, 1, 0, MPI_COMM_WORLD);
    MPI_Recv(in, size, MPI_BYTE, !rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    if (rank == 1) MPI_Send(out, size, MPI_BYTE, 0, 0, MPI_COMM_WORLD);
  }
  double seconds = seconds_now() - start;
  MPI_Bcast(&seconds, 1, MPI_DOUBLE, 0, MPI_COMM_WORLD);
  return seconds;
}

static void run_test(size_t size, double budget) {
  uint8_t *out = allocate(size), *in = allocate(size);
  long repeats = 1;
  double seconds = 0;
  time_round_trips(out, in, (int)size, 1);
  while ((seconds = time_round_trips(out, in, (int)size, repeats)) < budget / 8) repeats *= 2;
  repeats = 1 + (long)((double)repeats * budget / seconds);

  payload_fill(out, size, rank ? 2 : 1);
  do {
    distance_begin_run();
    seconds = time_round_trips(out, in, (int)size, repeats);
  } while (!distance_end_run(size));
  payload_check(in, size, rank ? 1 : 2);
  if (rank == 0) report("latency_us", size, 0.5e6 * seconds / (double)repeats);
}

int main(int argc, char** argv) {
  char version[MPI_MAX_LIBRARY_VERSION_STRING];
  int ranks = 0, length = 0;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  if (ranks != 2 || argc < 3) fail("usage", "mpirun -n 2 mpi_ping_pong MILLISECONDS SIZE...");
  MPI_Get_library_version(version, &length);
  version[strcspn(version, ",\n")] = '\0';
  if (rank == 0) report_version(version);

  distance_open(rank == 0, agree);
  const double budget = 1e-3 * (double)parse_count(argv[1], 1, 600000);
  for (int i = 2; i < argc; i++) run_test(parse_count(argv[i], 1, 1 << 30), budget);
  MPI_Finalize();
  return EXIT_SUCCESS;
}
