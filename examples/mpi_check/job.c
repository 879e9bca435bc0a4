#include "job.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

struct Job job;

void fail(const char* format, ...) {
  char text[256];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(text, sizeof text, format, arguments);
  va_end(arguments);
  fprintf(stderr, "mpi_check: FAILED on rank %d in %s: %s\n", job.rank, job.phase, text);
  MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
  abort();
}

void* allocate(int count, int size) {
  void* memory = calloc((size_t)count, (size_t)size);
  if (!memory) fail("no memory for %d times %d bytes", count, size);
  return memory;
}

static void pass_signal(int to, int from, int tag) {
  MPI_Sendrecv(NULL, 0, MPI_BYTE, to, tag, NULL, 0, MPI_BYTE, from, tag, MPI_COMM_WORLD,
               MPI_STATUS_IGNORE);
}

void signal_next(void) { pass_signal(job.next, job.previous, SignalTag); }

void signal_previous(void) { pass_signal(job.previous, job.next, SignalTag + 1); }
