// One-sided operations that all ranks aim at the same words.
#include <stdlib.h>

#include "job.h"
#include "phases.h"
#include "window.h"

enum { Steps = 20 };

static int64_t term_of(int rank, int index) { return ((int64_t)(rank + 1) << 33) - index; }

// Every rank accumulates into every rank, and each checks its own words.
static void check_one_accumulate(const struct Window* window, MPI_Op op, int count) {
  int64_t *terms = allocate(count, sizeof *terms), *expected = allocate(count, sizeof *expected);
  for (int i = 0; i < count; i++) expected[i] = window->words[i];
  // Our own terms come last, and stay in the buffer.
  for (int step = 1; step <= job.size; step++) {
    for (int i = 0; i < count; i++) terms[i] = term_of((job.rank + step) % job.size, i);
    MPI_Reduce_local(terms, expected, count, MPI_INT64_T, op);
  }
  MPI_Win_fence(MPI_MODE_NOPRECEDE, window->handle);
  for (int peer = 0; peer < job.size; peer++) {
    MPI_Accumulate(terms, count, MPI_INT64_T, peer, remote_word(window, peer, 0), count,
                   MPI_INT64_T, op, window->handle);
  }
  MPI_Win_fence(MPI_MODE_NOSUCCEED, window->handle);
  for (int i = 0; i < count; i++) {
    if (window->words[i] != expected[i]) fail("MPI_Accumulate: word %d of %d is wrong", i, count);
  }
  free(expected);
  free(terms);
}

// Accumulates from one origin take effect in order, without a flush between them.
static void check_accumulate_order(const struct Window* window) {
  const MPI_Aint place = remote_word(window, job.next, 0);
  const double first = 1.5, factor = -4, term = 0.25;
  double before = 0, after = 0;
  MPI_Barrier(MPI_COMM_WORLD);
  MPI_Win_lock(MPI_LOCK_SHARED, job.next, 0, window->handle);
  MPI_Accumulate(&first, 1, MPI_DOUBLE, job.next, place, 1, MPI_DOUBLE, MPI_REPLACE,
                 window->handle);
  MPI_Accumulate(&factor, 1, MPI_DOUBLE, job.next, place, 1, MPI_DOUBLE, MPI_PROD, window->handle);
  MPI_Get_accumulate(&term, 1, MPI_DOUBLE, &before, 1, MPI_DOUBLE, job.next, place, 1, MPI_DOUBLE,
                     MPI_SUM, window->handle);
  MPI_Fetch_and_op(NULL, &after, MPI_DOUBLE, job.next, place, MPI_NO_OP, window->handle);
  MPI_Win_unlock(job.next, window->handle);
  if (before != first * factor || after != before + term) {
    fail("ordered accumulates gave %g and then %g", before, after);
  }
}

void check_accumulate(void) {
  struct Window window = open_window(WindowCreated, 0);
  const MPI_Op ops[] = {MPI_MAX, MPI_SUM, MPI_BXOR};
  for (int i = 0; i < COUNT_OF(ops); i++) {
    check_one_accumulate(&window, ops[i], 1);
    check_one_accumulate(&window, ops[i], WindowWords);
  }
  check_accumulate_order(&window);
  close_window(&window);
}

// Every rank draws numbers from one word of the last rank. Each must be drawn exactly once.
static void check_draws(int64_t (*draw)(const struct Window*, int owner)) {
  const int total = Steps * job.size;
  struct Window window = open_window(WindowAllocated, 0);
  int* times_drawn = allocate(total, sizeof *times_drawn);
  MPI_Win_lock_all(0, window.handle);
  for (int step = 0; step < Steps; step++) {
    const int64_t number = draw(&window, job.size - 1);
    if (number < 0 || number >= total) fail("drew %ld out of %d", (long)number, total);
    times_drawn[number]++;
  }
  MPI_Win_unlock_all(window.handle);
  MPI_Allreduce(MPI_IN_PLACE, times_drawn, total, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
  for (int i = 0; i < total; i++) {
    if (times_drawn[i] != 1) fail("%d was drawn %d times", i, times_drawn[i]);
  }
  free(times_drawn);
  close_window(&window);
}

static int64_t draw_by_adding(const struct Window* window, int owner) {
  const int64_t one = 1;
  int64_t number = -1;
  MPI_Fetch_and_op(&one, &number, MPI_INT64_T, owner, remote_word(window, owner, 0), MPI_SUM,
                   window->handle);
  MPI_Win_flush(owner, window->handle);
  return number;
}

static int64_t draw_by_swapping(const struct Window* window, int owner) {
  for (int64_t guess = 0, found = -1;; guess = found) {
    const int64_t following = guess + 1;
    MPI_Compare_and_swap(&following, &guess, &found, MPI_INT64_T, owner,
                         remote_word(window, owner, 0), window->handle);
    MPI_Win_flush(owner, window->handle);
    if (found == guess) return found;
  }
}

void check_fetch_and_op(void) { check_draws(draw_by_adding); }

void check_compare_and_swap(void) { check_draws(draw_by_swapping); }
