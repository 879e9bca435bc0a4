#include "distance.h"

#include <fcntl.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "../common/support.h"

enum { Batches = 8, TripsPerBatch = 200, MaxRepeats = 20 };
static const double moved_ratio = 1.5;

static atomic_uint* ball;
static unsigned next_stroke, repeats;
static bool is_leader;
static Agree* agree_on;
static double before_ns;

void distance_open(bool leads, Agree* agree) {
  is_leader = leads;
  agree_on = agree;
  next_stroke = leads ? 0 : 1;
  int file = leads ? memfd_create("distance", 0) : 0;
  if (file < 0 || (leads && ftruncate(file, sizeof *ball))) fail_call("memfd_create");
  char path[64];
  const size_t process = agree((size_t)getpid());
  snprintf(path, sizeof path, "/proc/%zu/fd/%zu", process, agree((size_t)file));
  if (!leads) file = open(path, O_RDWR);
  if (file < 0) fail_call(path);
  ball = mmap(NULL, sizeof *ball, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  if (ball == MAP_FAILED) fail_call("mmap");
}

static void play_batch(void* unused) {
  (void)unused;
  for (int trip = 0; trip < TripsPerBatch; trip++, next_stroke += 2) {
    while (atomic_load_explicit(ball, memory_order_relaxed) != next_stroke) continue;
    atomic_store_explicit(ball, next_stroke + 1, memory_order_relaxed);
  }
}

// The time for one cache line to cross.
static double measure_ns(void) {
  return 0.5e9 * fastest_seconds(Batches, play_batch, NULL) / (double)TripsPerBatch;
}

void distance_begin_run(void) {
  if (ball) before_ns = measure_ns();
}

bool distance_end_run(size_t size) {
  if (!ball) return true;
  const double after_ns = measure_ns();
  const bool has_moved = after_ns > before_ns * moved_ratio || before_ns > after_ns * moved_ratio;
  if (agree_on(has_moved)) {
    if (++repeats > MaxRepeats) fail("the processors", "they move in every run; make runs shorter");
    return false;
  }
  repeats = 0;
  if (is_leader) report("core_distance_ns", size, (before_ns + after_ns) / 2);
  return true;
}
