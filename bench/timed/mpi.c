// The timed tests between two ranks on one machine, with MPI's own blocking calls.
//
// usage: timed_mpi MILLISECONDS {latency|bandwidth|loaded}=SIZE[,SIZE...]...
#include <mpi.h>
#include <stdlib.h>
#include <string.h>

#include "distance.h"
#include "payload.h"

enum { DataTag, SignalTag };
enum { MaxWindow = 64, WindowBytes = 64 << 20 };

static int rank, size;
static uint8_t *out, *in;

static size_t agree(size_t ours) {
  MPI_Bcast(&ours, sizeof ours, MPI_BYTE, 0, MPI_COMM_WORLD);
  MPI_Barrier(MPI_COMM_WORLD);
  return ours;
}

static void send_signal(uint64_t word) {
  MPI_Send(&word, sizeof word, MPI_BYTE, !rank, SignalTag, MPI_COMM_WORLD);
}

static uint64_t await_signal(void) {
  uint64_t word = 0;
  MPI_Recv(&word, sizeof word, MPI_BYTE, !rank, SignalTag, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  return word;
}

// Each of these gives rank 0 its figure.
static double ping_pong(long repeats) {
  const double start = seconds_now();
  for (long i = 0; i < repeats; i++) {
    if (rank == 0) MPI_Send(out, size, MPI_BYTE, 1, DataTag, MPI_COMM_WORLD);
    MPI_Recv(in, size, MPI_BYTE, !rank, DataTag, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    if (rank == 1) MPI_Send(out, size, MPI_BYTE, 0, DataTag, MPI_COMM_WORLD);
  }
  return 0.5e6 * (seconds_now() - start) / (double)repeats;
}

static double stream(long repeats) {
  MPI_Request requests[MaxWindow];
  const int window = size > WindowBytes / MaxWindow ? 1 + (WindowBytes - 1) / size : MaxWindow;
  const double start = seconds_now();
  for (long repeat = 0; repeat < repeats; repeat++) {
    if (rank == 0) await_signal();
    for (int i = 0; i < window; i++) {
      rank == 0 ? MPI_Isend(out, size, MPI_BYTE, 1, DataTag, MPI_COMM_WORLD, &requests[i])
                : MPI_Irecv(in, size, MPI_BYTE, 0, DataTag, MPI_COMM_WORLD, &requests[i]);
    }
    if (rank == 1) send_signal(0);
    MPI_Waitall(window, requests, MPI_STATUSES_IGNORE);
  }
  rank == 0 ? (void)await_signal() : send_signal(0);
  return 1e-6 * (double)(repeats * window) * size / (seconds_now() - start);
}

// Each answer says whether the large message has arrived.
static double beside_bulk(long repeats) {
  double seconds = 0, trips = 0;
  for (long repeat = 0; repeat < repeats; repeat++) {
    MPI_Request request = MPI_REQUEST_NULL;
    if (rank == 1) {
      MPI_Irecv(in, size, MPI_BYTE, 0, DataTag, MPI_COMM_WORLD, &request);
      send_signal(0);
      for (int has_arrived = 0; !has_arrived; send_signal((uint64_t)has_arrived)) {
        await_signal();
        MPI_Test(&request, &has_arrived, MPI_STATUS_IGNORE);
      }
    } else {
      await_signal();
      MPI_Isend(out, size, MPI_BYTE, 1, DataTag, MPI_COMM_WORLD, &request);
      const double start = seconds_now();
      for (uint64_t has_arrived = 0; !has_arrived; trips++) {
        send_signal(0);
        has_arrived = await_signal();
      }
      seconds += seconds_now() - start;
    }
    MPI_Wait(&request, MPI_STATUS_IGNORE);
  }
  return rank == 0 ? 0.5e6 * seconds / trips : 0;
}

static const struct Test {
  const char *name, *metric;
  double (*loop)(long repeats);
} tests[] = {{"latency", "latency_us", ping_pong},
             {"bandwidth", "bandwidth_MBps", stream},
             {"loaded", "loaded_latency_us", beside_bulk}};

// Warms up with ever longer runs, and returns the repeats that fill the budget.
static long calibrate(const struct Test* test, double budget) {
  test->loop(1);
  for (long repeats = 1;; repeats *= 2) {
    const double start = seconds_now();
    test->loop(repeats);
    const double seconds = seconds_now() - start;
    const size_t enough =
        agree(seconds >= budget / 8 ? 1 + (size_t)((double)repeats * budget / seconds) : 0);
    if (enough) return (long)enough;
  }
}

static void run_test(const struct Test* test, size_t bytes, double budget) {
  size = (int)bytes;
  out = allocate(bytes);
  in = allocate(bytes);
  const long repeats = calibrate(test, budget);
  double figure = 0;
  payload_fill(out, bytes, rank ? 2 : 1);
  do {
    distance_begin_run();
    MPI_Barrier(MPI_COMM_WORLD);
    figure = test->loop(repeats);
  } while (!distance_end_run(bytes));
  if (rank == 1 || test->loop == ping_pong) payload_check(in, bytes, rank ? 1 : 2);
  if (rank == 0) report(test->metric, bytes, figure);
}

int main(int argc, char** argv) {
  char version[MPI_MAX_LIBRARY_VERSION_STRING];
  int ranks = 0, length = 0;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  if (ranks != 2 || argc < 3) fail("usage", "mpirun -n 2 timed_mpi MILLISECONDS TEST=SIZE,...");
  MPI_Get_library_version(version, &length);
  version[strcspn(version, ",\n")] = '\0';
  if (rank == 0) report_version(version);

  distance_open(rank == 0, agree);
  const double budget = 1e-3 * (double)parse_count(argv[1], 1, 600000);
  for (int i = 2; i < argc; i++) {
    const char* name = strsep(&argv[i], "=");
    const struct Test *test = tests, *const end = tests + sizeof tests / sizeof *tests;
    while (test != end && strcmp(test->name, name) != 0) test++;
    if (test == end) fail(name, "no such test through MPI");
    while (argv[i]) run_test(test, parse_count(strsep(&argv[i], ","), 1, 1 << 30), budget);
  }
  MPI_Finalize();
  return EXIT_SUCCESS;
}
