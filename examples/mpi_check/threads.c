// Several threads of each rank in MPI at once.
#include <pthread.h>

#include "job.h"
#include "message.h"
#include "phases.h"
#include "window.h"

enum { Threads = 3, Rounds = 6 };
static const int kSizes[] = {8, 3000, 200 * KiB};

struct Worker {
  pthread_t thread;
  int index;
  MPI_Comm own;
  const struct Window* window;
};

static void* work(void* argument) {
  const struct Worker* worker = argument;
  const struct Window* window = worker->window;
  for (int round = 0; round < Rounds; round++) {
    // All threads share the communicator here, and each has its tag.
    const int size = kSizes[(round + worker->index) % COUNT_OF(kSizes)];
    struct Message out = outgoing(job.next, size, worker->index, round);
    struct Message in = incoming(job.previous, size, worker->index, round);
    MPI_Request send, receive;
    start_send(&out, &send);
    start_receive(&in, job.previous, worker->index, &receive);
    finish_receive(&in, &receive);
    finish_send(&out, &send);

    const int64_t one = 1;
    MPI_Accumulate(&one, 1, MPI_INT64_T, job.next, remote_word(window, job.next, 0), 1, MPI_INT64_T,
                   MPI_SUM, window->handle);
    MPI_Win_flush(job.next, window->handle);
  }
  int sum = worker->index + 1;
  MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_INT, MPI_SUM, worker->own);
  if (sum != (worker->index + 1) * job.size) fail("thread %d reduced to %d", worker->index, sum);
  return NULL;
}

void check_threads(void) {
  int level = MPI_THREAD_SINGLE;
  MPI_Query_thread(&level);
  if (level != MPI_THREAD_MULTIPLE) fail("MPI_THREAD_MULTIPLE was not granted");

  struct Window window = open_window(WindowCreated, 0);
  struct Worker workers[Threads];
  for (int i = 0; i < Threads; i++) {
    workers[i] = (struct Worker){.index = i, .window = &window};
    MPI_Comm_dup(MPI_COMM_WORLD, &workers[i].own);
  }
  MPI_Win_lock_all(0, window.handle);
  for (int i = 0; i < Threads; i++) {
    if (pthread_create(&workers[i].thread, NULL, work, &workers[i]) != 0) fail("no thread");
  }
  for (int i = 0; i < Threads; i++) pthread_join(workers[i].thread, NULL);
  MPI_Barrier(MPI_COMM_WORLD);
  MPI_Win_sync(window.handle);
  const int64_t count = window.words[0];
  if (count != (int64_t)Threads * Rounds) fail("the threads accumulated %ld", (long)count);
  MPI_Win_unlock_all(window.handle);
  for (int i = 0; i < Threads; i++) MPI_Comm_free(&workers[i].own);
  close_window(&window);
}
