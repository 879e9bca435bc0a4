// The tests in which an operation has many others beside it that it does not touch.
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include "job.h"
#include "tests.h"

enum { Depth = 16, Rounds = 5, RoundTrips = 1000, Batches = 20 };
// An inject is refused when the ring is full. A send of several packets then waits for it.
enum { FillerSize = 12288, InjectSize = 1024 };

static void take(const struct RdmEndpoint* endpoint, size_t wanted) {
  while (wanted > 0) {
    struct fi_cq_tagged_entry entries[Depth];
    const ssize_t count = fi_cq_read(endpoint->cq, entries, Depth);
    if (count < 0 && count != -FI_EAGAIN) rdm_fail_read(endpoint->cq, count);
    if (count > 0) wanted -= (size_t)count;
  }
}

static ssize_t try_inject(struct Job* job, size_t local, size_t to, uint64_t tag) {
  return fi_tinject(job->endpoints[local].ep, &tag, sizeof tag, job->addresses[to], tag);
}

static void inject(struct Job* job, size_t local, size_t to, uint64_t tag) {
  ssize_t result = 0;
  while ((result = try_inject(job, local, to, tag)) == -FI_EAGAIN) job_progress(job);
  check("fi_tinject", result);
}

static void post(struct Job* job, size_t local, fi_addr_t from, uint64_t tag, void* context) {
  static uint64_t word;
  CALL(fi_trecv, job->endpoints[local].ep, &word, sizeof word, NULL, from, tag, 0, context);
}

// Connects rank 0 with every other rank, which only has to poll.
static void greet_all(struct Job* job) {
  static struct fi_context2 contexts[MaxRanks];
  for (size_t local = job->first == 0; local < job->count; local++, job->pending++) {
    post(job, local, FI_ADDR_UNSPEC, 0, &contexts[local]);
  }
  for (size_t rank = 1; job->first == 0 && rank < job->ranks; rank++) inject(job, 0, rank, 0);
  while (job->pending) job_progress(job);
  job_barrier(job);
}

static double seconds_per_directed_message(struct Job* job, bool has_one_tag) {
  static struct fi_context2 contexts[MaxRanks][Depth];
  double best = 1e9;
  for (int round = 0; round < Rounds; round++) {
    for (size_t rank = 1; rank < job->ranks; rank++) {
      for (int i = 0; i < Depth; i++) {
        post(job, 0, job->addresses[rank], has_one_tag ? 0 : rank, &contexts[rank][i]);
      }
    }
    const double start = seconds_now();
    for (size_t rank = job->ranks - 1; rank > 0; rank--) {
      for (int i = 0; i < Depth; i++) {
        check("fi_tinject", try_inject(job, rank, 0, has_one_tag ? 0 : rank));
      }
      take(&job->endpoints[0], Depth);
    }
    const double seconds = seconds_now() - start;
    if (seconds < best) best = seconds;
  }
  return best / (double)(Depth * (job->ranks - 1));
}

static void run_directed(struct Job* job) {
  greet_all(job);
  report("directed_one_tag_ns", job->ranks - 1, 1e9 * seconds_per_directed_message(job, true));
  report("directed_own_tags_ns", job->ranks - 1, 1e9 * seconds_per_directed_message(job, false));
}

static size_t receives_to_cancel;

// The newest first, which a search from the oldest finds last.
static void run_cancel(struct Job* job) {
  const struct RdmEndpoint* endpoint = &job->endpoints[0];
  struct fi_context2* contexts = allocate(receives_to_cancel * sizeof *contexts);
  for (size_t i = 0; i < receives_to_cancel; i++) post(job, 0, FI_ADDR_UNSPEC, i, &contexts[i]);
  const double start = seconds_now();
  for (size_t i = receives_to_cancel; i-- > 0;) {
    struct fi_cq_err_entry entry = {0};
    CALL(fi_cancel, &endpoint->ep->fid, &contexts[i]);
    if (fi_cq_readerr(endpoint->cq, &entry, 0) != 1) fail("a receive", "it was not cancelled");
  }
  report("cancel_ns", receives_to_cancel,
         1e9 * (seconds_now() - start) / (double)receives_to_cancel);
}

static void make_round_trips(void* argument) {
  struct Job* job = argument;
  struct fi_context2 context;
  for (size_t i = 0; i < 2 * (size_t)RoundTrips; i++) {
    post(job, 1 - i % 2, FI_ADDR_UNSPEC, 1, &context);
    inject(job, i % 2, 1 - i % 2, 1);
    take(&job->endpoints[1 - i % 2], 1);
  }
}

static void report_round_trip(struct Job* job, const char* metric) {
  report(metric, job->ranks - 2,
         1e9 * fastest_seconds(Batches, make_round_trips, job) / (double)RoundTrips);
}

static void run_stopped(struct Job* job) {
  static const char filler[FillerSize];
  if (job->first != 0) job->board->last_process = getpid();
  greet_all(job);
  if (job->first != 0) return;
  kill(job->board->last_process, SIGSTOP);
  report_round_trip(job, "round_trip_beside_idle_ns");
  for (size_t rank = 2; rank < job->ranks; rank++) {
    static struct fi_context2 contexts[MaxRanks];
    struct fid_ep* ep = job->endpoints[0].ep;
    while (fi_tinject(ep, filler, InjectSize, job->addresses[rank], 2) == 0) continue;
    CALL(fi_tsend, ep, filler, FillerSize, NULL, job->addresses[rank], 2, &contexts[rank]);
    job->pending++;
  }
  report_round_trip(job, "round_trip_beside_full_ns");
  kill(job->board->last_process, SIGCONT);
  while (job->pending) job_progress(job);
}

void test_directed(size_t peers) {
  job_run_with(FI_DIRECTED_RECV, 1, peers + 1, peers + 1, run_directed);
}

void test_cancel(size_t receives) {
  receives_to_cancel = receives;
  job_run(1, 1, 1, run_cancel);
}

void test_stopped(size_t peers) { job_run(2, peers + 2, 2, run_stopped); }
