// Shows which transport each rank of an MPI job uses, as the kernel counts it, and checks that.
//   usage: mpi_links NODES
// The ranks form a chain, and each talks only to its neighbours. They must lie on so many nodes, in
// blocks. A rank must then hold one context if a neighbour is on another node, and else none.
#include <glob.h>
#include <mpi.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { LargestSize = 1 << 20, NameTag = 1, DataTag = 2 };

static int rank;
static int neighbours[2], neighbour_count;

static void require(bool condition, const char* complaint) {
  if (condition) return;
  fprintf(stderr, "mpi_links: FAILED on rank %d: %s\n", rank, complaint);
  MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
  abort();
}

static int count_descriptors(const char* prefix) {
  glob_t paths;
  require(glob("/proc/self/fd/*", 0, NULL, &paths) == 0, "cannot list /proc/self/fd");
  int count = 0;
  for (size_t i = 0; i < paths.gl_pathc; i++) {
    char target[64] = "";
    if (readlink(paths.gl_pathv[i], target, sizeof target - 1) < 0) continue;
    if (strstr(target, prefix) == target) count++;
  }
  globfree(&paths);
  return count;
}

static int count_contexts(void) { return count_descriptors("/dev/infiniband/uverbs"); }

static unsigned char byte_of(int sender, int size, int index) {
  return (unsigned char)((sender * 61 + size + index) % 251);
}

// The receives name no source, so at the edge of a node they match both transports.
static void exchange(int size) {
  static unsigned char out[LargestSize], in[LargestSize];
  const int count = neighbour_count;
  MPI_Request sends[2];
  for (int i = 0; i < size; i++) out[i] = byte_of(rank, size, i);
  for (int n = 0; n < count; n++) {
    MPI_Isend(out, size, MPI_BYTE, neighbours[n], DataTag + size % 1000, MPI_COMM_WORLD, &sends[n]);
  }
  for (int n = 0, previous = -1; n < count; n++) {
    MPI_Status status;
    MPI_Recv(in, size, MPI_BYTE, MPI_ANY_SOURCE, DataTag + size % 1000, MPI_COMM_WORLD, &status);
    require(abs(status.MPI_SOURCE - rank) == 1 && status.MPI_SOURCE != previous, "a wrong source");
    previous = status.MPI_SOURCE;
    for (int i = 0; i < size; i++) require(in[i] == byte_of(previous, size, i), "a wrong byte");
  }
  for (int n = 0; n < count; n++) MPI_Wait(&sends[n], MPI_STATUS_IGNORE);
}

static int count_remote_neighbours(const char* own_node) {
  int count = 0;
  for (int n = 0; n < neighbour_count; n++) {
    char node[MPI_MAX_PROCESSOR_NAME];
    MPI_Sendrecv(own_node, sizeof node, MPI_CHAR, neighbours[n], NameTag, node, sizeof node,
                 MPI_CHAR, neighbours[n], NameTag, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    if (strcmp(node, own_node) != 0) count++;
  }
  return count;
}

int main(int argc, char** argv) {
  int ranks = 0, length = 0;
  char node[MPI_MAX_PROCESSOR_NAME] = "";
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  MPI_Get_processor_name(node, &length);
  const long nodes = argc == 2 ? strtol(argv[1], NULL, 10) : 0;
  require(nodes > 0 && ranks >= 2, "usage: mpi_links NODES, on two ranks or more");
  if (rank > 0) neighbours[neighbour_count++] = rank - 1;
  if (rank < ranks - 1) neighbours[neighbour_count++] = rank + 1;

  const int remote = count_remote_neighbours(node);
  static const int kSizes[] = {16, 3001, 70002, LargestSize};
  for (size_t i = 0; i < sizeof kSizes / sizeof *kSizes; i++) exchange(kSizes[i]);
  const int contexts = count_contexts();
  const bool shares_memory = count_descriptors("/memfd:lazyverbs") > 0;
  printf("rank %d on %s: %d local and %d remote peers, %d contexts, %s\n", rank, node,
         neighbour_count - remote, remote, contexts,
         shares_memory ? "shared memory" : "no shared memory");
  fflush(stdout);
  require(contexts == (remote > 0 ? 1 : 0), "a wrong number of contexts");
  require(shares_memory == (remote < neighbour_count), "shared memory does not match its peers");

  // A collective may connect any two ranks, so it waits for this sum to come up the chain.
  int crossings = 0;
  if (rank > 0) MPI_Recv(&crossings, 1, MPI_INT, rank - 1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  crossings += remote;
  if (rank < ranks - 1) MPI_Send(&crossings, 1, MPI_INT, rank + 1, 0, MPI_COMM_WORLD);
  MPI_Bcast(&crossings, 1, MPI_INT, ranks - 1, MPI_COMM_WORLD);
  require(crossings == 2 * (nodes - 1), "the ranks are not on that many nodes, in blocks");
  MPI_Finalize();
  if (rank == 0) printf("mpi_links: passed on %d ranks and %ld nodes\n", ranks, nodes);
  return EXIT_SUCCESS;
}
