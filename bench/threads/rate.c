// The message rate of as many parties as there are processors, as processes and as threads.
// bench/threads/run-threads --help gives the method.
#include <pthread.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../common/support.h"
#include "worker.h"

enum { Window = 64, WarmUpRounds = 500, MaxParties = 256 };

enum Layout { Processes, Threads, SafeThreads, OneEndpoint };

// Shared by the processes of one layout.
static struct Board {
  atomic_size_t arrivals;
  double seconds[MaxParties];
  char names[MaxParties][WorkerNameSize];
}* board;

struct Party {
  size_t index, partner, meetings;
  struct Worker* worker;
  uint64_t word;
  // The next window is posted ahead, since the partner may be one further on.
  struct Receive windows[2][Window];
};

static size_t parties, rounds;
static size_t processors[MaxParties];
static struct Worker* common_worker;

static void find_processors(void) {
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed)) fail_call("sched_getaffinity");
  for (size_t cpu = 0; cpu < CPU_SETSIZE && parties < MaxParties; cpu++) {
    if (CPU_ISSET(cpu, &allowed)) processors[parties++] = cpu;
  }
  parties -= parties % 2;
  if (parties == 0) fail("this test", "it needs two processors");
}

static void move_to(size_t processor) {
  cpu_set_t one = {0};
  CPU_SET(processor, &one);
  if (sched_setaffinity(0, sizeof one, &one)) fail_call("sched_setaffinity");
}

static void meet(struct Party* party, bool makes_progress) {
  const size_t wanted = ++party->meetings * parties;
  for (board->arrivals++; board->arrivals < wanted; sched_yield()) {
    if (makes_progress) worker_progress(party->worker);
  }
}

static void post_window(struct Party* party, struct Receive* window) {
  for (int i = 0; i < Window; i++) {
    window[i].word = 0;
    atomic_store_explicit(&window[i].is_done, false, memory_order_relaxed);
    worker_receive(party->worker, party->index, &window[i]);
  }
}

static void exchange(struct Party* party, size_t count) {
  post_window(party, party->windows[0]);
  meet(party, true);
  const double start = seconds_now();
  for (size_t round = 0; round < count; round++) {
    struct Receive* window = party->windows[round % 2];
    if (round + 1 < count) post_window(party, party->windows[(round + 1) % 2]);
    for (int i = 0; i < Window; i++) worker_send(party->worker, party->partner, &party->word);
    for (int i = 0; i < Window; i++) {
      while (!atomic_load_explicit(&window[i].is_done, memory_order_acquire))
        worker_progress(party->worker);
      if (window[i].word != party->partner + 1) fail("a message", "it arrived changed");
    }
  }
  board->seconds[party->index] = seconds_now() - start;
}

static void* play(void* index) {
  struct Party* party = allocate(sizeof *party);
  party->index = (size_t)index;
  party->partner = common_worker ? party->index : party->index ^ 1;
  party->word = party->index + 1;
  party->worker = common_worker ? common_worker : worker_open(board->names[party->index]);
  // Only now, so that the library's own threads may run anywhere.
  move_to(processors[party->index]);
  meet(party, false);
  if (!common_worker) worker_connect(party->worker, board->names[party->partner]);
  exchange(party, WarmUpRounds);
  exchange(party, rounds);
  meet(party, true);
  meet(party, false);
  if (!common_worker) worker_close(party->worker);
  return NULL;
}

static void run_threads(enum Layout layout) {
  pthread_t threads[MaxParties];
  library_open(layout == Threads ? ThreadForEach : AnyThread);
  if (layout == OneEndpoint) {
    library_report_version();
    common_worker = worker_open(board->names[0]);
    worker_connect(common_worker, board->names[0]);
  }
  for (size_t i = 0; i < parties; i++) {
    if (pthread_create(&threads[i], NULL, play, (void*)i)) fail("a thread", "it does not start");
  }
  for (size_t i = 0; i < parties; i++) pthread_join(threads[i], NULL);
  if (common_worker) worker_close(common_worker);
}

// Gives the messages a second of all parties together.
static double measure(enum Layout layout) {
  const size_t processes = layout == Processes ? parties : 1;
  board = allocate_shared(sizeof *board);
  for (size_t i = 0; i < processes; i++) {
    const pid_t child = fork();
    if (child < 0) fail_call("fork");
    if (child != 0) continue;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (layout == Processes) library_open(OneThread);
    layout == Processes ? (void)play((void*)i) : run_threads(layout);
    exit(EXIT_SUCCESS);
  }
  for (int status = 0; wait(&status) > 0;) {
    if (status != 0) fail("a party", "it failed");
  }
  double slowest = 0;
  for (size_t i = 0; i < parties; i++)
    slowest = board->seconds[i] > slowest ? board->seconds[i] : slowest;
  return (double)(parties * rounds * Window) / slowest;
}

int main(int argc, char** argv) {
  if (argc != 2) fail("usage", "threads ROUNDS; see bench/threads/run-threads --help");
  rounds = parse_count(argv[1], 1, 100000000);
  find_processors();
  const double threads = measure(Threads);
  const double processes = measure(Processes);
  const double safe_threads = measure(SafeThreads);
  report("processes_messages_per_s", parties, processes);
  report("threads_messages_per_s", parties, threads);
  report("safe_threads_messages_per_s", parties, safe_threads);
  report("one_endpoint_messages_per_s", parties, measure(OneEndpoint));
  report("threads_over_processes", parties, threads / processes);
  report("safe_threads_over_processes", parties, safe_threads / processes);
  return EXIT_SUCCESS;
}
