// Collectives, at sizes on both sides of where MPI libraries change algorithm.
#include <stdint.h>
#include <stdlib.h>

#include "job.h"
#include "pattern.h"
#include "phases.h"

static const int kSizes[] = {8, 3000, 136 * KiB};

// Added to the size, to give each collective its own patterns.
enum { Broadcast, AllToAll, AllGather, Reduce };

static void check_broadcast(MPI_Comm group, int root, int size) {
  const uint64_t key = pattern_key(root, root, size + Broadcast);
  unsigned char* bytes = allocate(size, 1);
  int rank = 0;
  MPI_Comm_rank(group, &rank);
  (rank == root ? pattern_fill : pattern_poison)(bytes, size, key);
  MPI_Bcast(bytes, size, MPI_BYTE, root, group);
  pattern_check(bytes, size, key);
  free(bytes);
}

static unsigned char* block_of(unsigned char* blocks, int rank, int size) {
  return blocks + (size_t)rank * (size_t)size;
}

static void check_all_to_all(int size) {
  unsigned char *out = allocate(job.size, size), *in = allocate(job.size, size);
  const int serial = size + AllToAll;
  for (int peer = 0; peer < job.size; peer++) {
    pattern_fill(block_of(out, peer, size), size, pattern_key(job.rank, peer, serial));
    pattern_poison(block_of(in, peer, size), size, pattern_key(peer, job.rank, serial));
  }
  MPI_Alltoall(out, size, MPI_BYTE, in, size, MPI_BYTE, MPI_COMM_WORLD);
  for (int peer = 0; peer < job.size; peer++) {
    pattern_check(block_of(in, peer, size), size, pattern_key(peer, job.rank, serial));
  }
  free(in);
  free(out);
}

static void check_all_gather(int size) {
  unsigned char* all = allocate(job.size, size);
  const int serial = size + AllGather;
  for (int peer = 0; peer < job.size; peer++) {
    (peer == job.rank ? pattern_fill : pattern_poison)(block_of(all, peer, size), size,
                                                       pattern_key(peer, peer, serial));
  }
  MPI_Allgather(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, all, size, MPI_BYTE, MPI_COMM_WORLD);
  for (int peer = 0; peer < job.size; peer++) {
    pattern_check(block_of(all, peer, size), size, pattern_key(peer, peer, serial));
  }
  free(all);
}

static void check_reductions(int size) {
  const int count = size / (int)sizeof(uint64_t), root = job.size - 1;
  uint64_t *terms = allocate(size, 1), *expected = allocate(size, 1);
  uint64_t *everywhere = allocate(size, 1), *at_root = allocate(size, 1);
  // Our own terms come last, and stay in the buffer.
  for (int step = 1; step <= job.size; step++) {
    const int peer = (job.rank + step) % job.size;
    pattern_fill((unsigned char*)terms, size, pattern_key(peer, peer, size + Reduce));
    for (int i = 0; i < count; i++) expected[i] ^= terms[i];
  }
  MPI_Request request;
  MPI_Iallreduce(terms, everywhere, count, MPI_UINT64_T, MPI_BXOR, MPI_COMM_WORLD, &request);
  MPI_Reduce(terms, at_root, count, MPI_UINT64_T, MPI_BXOR, root, MPI_COMM_WORLD);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  MPI_Allreduce(MPI_IN_PLACE, terms, count, MPI_UINT64_T, MPI_BXOR, MPI_COMM_WORLD);
  for (int i = 0; i < count; i++) {
    if (everywhere[i] != expected[i]) fail("MPI_Iallreduce: word %d of %d is wrong", i, count);
    if (terms[i] != expected[i]) fail("MPI_Allreduce: word %d of %d is wrong", i, count);
    if (job.rank == root && at_root[i] != expected[i]) {
      fail("MPI_Reduce: word %d of %d is wrong", i, count);
    }
  }
  free(at_root);
  free(everywhere);
  free(expected);
  free(terms);
}

void check_collectives(void) {
  MPI_Comm half;
  MPI_Comm_split(MPI_COMM_WORLD, job.rank < job.size / 2, -job.rank, &half);
  for (int i = 0; i < COUNT_OF(kSizes); i++) {
    check_broadcast(MPI_COMM_WORLD, (i + 1) % job.size, kSizes[i]);
    check_broadcast(half, 0, kSizes[i] + 1);
    check_all_to_all(kSizes[i]);
    check_all_gather(kSizes[i]);
    check_reductions(kSizes[i]);
  }
  MPI_Comm_free(&half);
}
