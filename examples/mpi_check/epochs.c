// MPI_Put and MPI_Get under each kind of synchronization.
#include <stdlib.h>

#include "job.h"
#include "pattern.h"
#include "phases.h"
#include "window.h"

enum { SlotSize = MiB };
static const int kSizes[] = {1, 200, 9001, SlotSize};

// The buffers of a put to one rank, and of the get that reads it back.
struct Exchange {
  const struct Window* window;
  int target, size;
  unsigned char *out, *back;
};

static uint64_t key_of(const struct Exchange* exchange) {
  return pattern_key(job.rank, exchange->target, exchange->size);
}

static struct Exchange start_put(const struct Window* window, int target, int size) {
  const struct Exchange exchange = {window, target, size, allocate(size, 1), allocate(size, 1)};
  pattern_fill(exchange.out, size, key_of(&exchange));
  pattern_poison(exchange.back, size, key_of(&exchange));
  MPI_Put(exchange.out, size, MPI_BYTE, target, remote_slot(window, target), size, MPI_BYTE,
          window->handle);
  return exchange;
}

static void start_get(const struct Exchange* exchange) {
  const int size = exchange->size, target = exchange->target;
  MPI_Get(exchange->back, size, MPI_BYTE, target, remote_slot(exchange->window, target), size,
          MPI_BYTE, exchange->window->handle);
}

static void finish_get(const struct Exchange* exchange) {
  pattern_check(exchange->back, exchange->size, key_of(exchange));
  free(exchange->back);
  free(exchange->out);
}

static void check_slot(const struct Window* window, int origin, int size) {
  pattern_check(local_slot(window, origin), size, pattern_key(origin, job.rank, size));
}

void check_fence(void) {
  struct Window window = open_window(WindowCreated, SlotSize);
  struct Exchange* exchanges = allocate(job.size, sizeof *exchanges);
  MPI_Win_fence(MPI_MODE_NOPRECEDE, window.handle);
  for (int i = 0; i < COUNT_OF(kSizes); i++) {
    for (int peer = 0; peer < job.size; peer++) {
      exchanges[peer] = start_put(&window, peer, kSizes[i]);
    }
    MPI_Win_fence(0, window.handle);
    for (int peer = 0; peer < job.size; peer++) {
      check_slot(&window, peer, kSizes[i]);
      start_get(&exchanges[peer]);
    }
    MPI_Win_fence(0, window.handle);
    for (int peer = 0; peer < job.size; peer++) finish_get(&exchanges[peer]);
  }
  MPI_Win_fence(MPI_MODE_NOSUCCEED, window.handle);
  free(exchanges);
  close_window(&window);
}

static MPI_Group group_of(int rank) {
  MPI_Group world, group;
  MPI_Comm_group(MPI_COMM_WORLD, &world);
  MPI_Group_incl(world, 1, &rank, &group);
  MPI_Group_free(&world);
  return group;
}

void check_post_start(void) {
  struct Window window = open_window(WindowCreated, SlotSize);
  MPI_Group origin = group_of(job.previous), target = group_of(job.next);
  for (int i = 0; i < COUNT_OF(kSizes); i++) {
    MPI_Win_post(origin, 0, window.handle);
    MPI_Win_start(target, 0, window.handle);
    const struct Exchange exchange = start_put(&window, job.next, kSizes[i]);
    MPI_Win_complete(window.handle);
    MPI_Win_wait(window.handle);
    check_slot(&window, job.previous, kSizes[i]);

    MPI_Win_post(origin, MPI_MODE_NOPUT, window.handle);
    MPI_Win_start(target, 0, window.handle);
    start_get(&exchange);
    MPI_Win_complete(window.handle);
    MPI_Win_wait(window.handle);
    finish_get(&exchange);
  }
  MPI_Group_free(&target);
  MPI_Group_free(&origin);
  close_window(&window);
}

// The target must see a put as soon as the origin has flushed it.
static void check_flushes(const struct Window* window) {
  MPI_Win_lock_all(0, window->handle);
  for (int i = 0; i < COUNT_OF(kSizes); i++) {
    const struct Exchange exchange = start_put(window, job.next, kSizes[i]);
    MPI_Win_flush(job.next, window->handle);
    signal_next();
    MPI_Win_sync(window->handle);
    check_slot(window, job.previous, kSizes[i]);
    start_get(&exchange);
    MPI_Win_flush_local(job.next, window->handle);
    finish_get(&exchange);
    signal_previous();
  }
  MPI_Win_unlock_all(window->handle);
}

// Counts with a get and a put, which loses steps unless the lock excludes.
static void check_exclusion(const struct Window* window) {
  enum { Steps = 10 };
  const MPI_Aint place = remote_word(window, 0, 0);
  int64_t count = 0;
  MPI_Barrier(MPI_COMM_WORLD);
  for (int step = 0; step < Steps; step++) {
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, window->handle);
    MPI_Get(&count, 1, MPI_INT64_T, 0, place, 1, MPI_INT64_T, window->handle);
    MPI_Win_flush(0, window->handle);
    count++;
    MPI_Put(&count, 1, MPI_INT64_T, 0, place, 1, MPI_INT64_T, window->handle);
    MPI_Win_unlock(0, window->handle);
  }
  MPI_Barrier(MPI_COMM_WORLD);
  MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, window->handle);
  MPI_Get(&count, 1, MPI_INT64_T, 0, place, 1, MPI_INT64_T, window->handle);
  MPI_Win_unlock(0, window->handle);
  if (count != (int64_t)Steps * job.size) fail("the locked count is %ld", (long)count);
}

static void check_passive_target(enum WindowKind kind) {
  struct Window window = open_window(kind, SlotSize);
  check_flushes(&window);
  check_exclusion(&window);
  close_window(&window);
}

void check_locks(void) { check_passive_target(WindowAllocated); }

void check_dynamic(void) { check_passive_target(WindowDynamic); }
