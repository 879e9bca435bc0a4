// What the phases of mpi_check share: the ranks' places in a ring, and failing the job.
#pragma once

#include <mpi.h>

#define COUNT_OF(array) ((int)(sizeof(array) / sizeof((array)[0])))

enum { KiB = 1024, MiB = 1024 * KiB };

// Phases use the tags below this one.
enum { SignalTag = 30000 };

struct Job {
  int rank, size;
  int next, previous;  // Neighbours in the ring.
  const char* phase;
};
extern struct Job job;

// Reports what went wrong and ends every rank with a non-zero status.
__attribute__((noreturn, format(printf, 1, 2))) void fail(const char* format, ...);

// Zeroed memory, or fails the job.
void* allocate(int count, int size);

// Returns once the previous rank has called this too, so all that it sent before has arrived.
void signal_next(void);
// Returns once the next rank has called this too, so all that it received before is posted.
void signal_previous(void);
