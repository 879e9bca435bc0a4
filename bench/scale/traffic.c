// The tests that connect many endpoints.
#include "census.h"
#include "exchange.h"
#include "memory.h"
#include "tests.h"

enum { Word = 8, PollBatches = 500, PollsPerBatch = 1000, NodeRounds = 4 };
enum { StarReceives = 1024, FloodSeconds = 5 };

static void poll_batch(void* cq) {
  struct fi_cq_tagged_entry entry;
  for (int i = 0; i < PollsPerBatch; i++) {
    if (fi_cq_read(cq, &entry, 1) != -FI_EAGAIN) fail("an idle queue", "it was not empty");
  }
}

static double seconds_per_empty_poll(struct fid_cq* cq) {
  return fastest_seconds(PollBatches, poll_batch, cq) / (double)PollsPerBatch;
}

// The records of so many receives are a cost of the operations, and not of the peers.
static void post_and_cancel_receives(const struct RdmEndpoint* endpoint) {
  static struct fi_context2 contexts[StarReceives];
  for (size_t i = 0; i < StarReceives; i++) {
    CALL(fi_trecv, endpoint->ep, NULL, 0, NULL, FI_ADDR_UNSPEC, i, 0, &contexts[i]);
  }
  for (size_t i = 0; i < StarReceives; i++) {
    struct fi_cq_err_entry entry = {0};
    CALL(fi_cancel, &endpoint->ep->fid, &contexts[i]);
    if (fi_cq_readerr(endpoint->cq, &entry, 0) != 1) fail("a receive", "it was not cancelled");
  }
}

static void run_star(struct Job* job) {
  struct Exchange exchange = exchange_prepare(job, Word);
  if (job->first == 0) post_and_cancel_receives(&job->endpoints[0]);
  const struct Memory before = memory_now();
  const double storm = exchange_run(&exchange, AllToFirst, Word);
  exchange_run(&exchange, FirstToAll, Word);
  if (job->first == 0) {
    const size_t peers = job->ranks - 1;
    const struct Memory grown = memory_since(before);
    report("storm_s", peers, storm);
    report("empty_poll_ns", peers, 1e9 * seconds_per_empty_poll(job->endpoints[0].cq));
    report("heap_bytes", peers, grown.heap);
    report("resident_bytes", peers, grown.resident);
    report("pinned_bytes", peers, before.pinned + grown.pinned);
  }
  job_quiet_barrier(job);
}

static void run_all_to_all(struct Job* job) {
  struct Exchange exchange = exchange_prepare(job, Word);
  const double first = exchange_run(&exchange, AllToAll, Word);
  const double second = exchange_run(&exchange, AllToAll, Word);
  if (job->first != 0) return;
  report("all_to_all_first_s", job->ranks, first);
  report("all_to_all_again_s", job->ranks, second);
}

static void run_ring(struct Job* job) {
  static struct fi_context2 contexts[MaxRanks][2];
  const double start = seconds_now();
  for (size_t rank = 0; rank < job->ranks; rank++, job->pending += 2) {
    struct fid_ep* ep = job->endpoints[rank].ep;
    CALL(fi_trecv, ep, NULL, 0, NULL, FI_ADDR_UNSPEC, 0, 0, &contexts[rank][0]);
    CALL(fi_tsend, ep, NULL, 0, NULL, job->addresses[(rank + 1) % job->ranks], 0,
         &contexts[rank][1]);
  }
  while (job->pending) job_progress(job);
  report("ring_s", job->ranks, seconds_now() - start);
}

static void run_flood(struct Job* job) {
  struct Exchange exchange = exchange_prepare(job, Word);
  exchange_run(&exchange, AllToFirst, Word);
  const struct Memory before = memory_now();
  struct fid_ep* ep = job->endpoints[0].ep;
  for (const double end = seconds_now() + FloodSeconds; seconds_now() < end;) {
    const ssize_t result =
        job->first == 0 ? -FI_EAGAIN : fi_tinject(ep, &end, Word, job->addresses[0], UINT32_MAX);
    if (result == -FI_EAGAIN)
      job_progress(job);
    else
      check("fi_tinject", result);
  }
  if (job->first == 0)
    report("flood_resident_bytes", job->ranks - 1, memory_since(before).resident);
}

static struct Census* census;

static void run_node(struct Job* job) {
  static const size_t sizes[] = {Word, 1024, 4096, 32768};
  enum { Sizes = sizeof sizes / sizeof *sizes };
  struct Exchange exchange = exchange_prepare(job, sizes[Sizes - 1]);
  for (int i = 0; i < NodeRounds * Sizes; i++) exchange_run(&exchange, AllToAll, sizes[i % Sizes]);

  census_add_this_process(census);
  job_quiet_barrier(job);
  if (job->first == 0) census_report(census, job->ranks);
}

void test_star(size_t peers) { job_run(2, peers + 1, 1, run_star); }
void test_all_to_all(size_t endpoints) { job_run(2, endpoints, endpoints / 2, run_all_to_all); }

void test_first_contact(size_t ranks) { job_run(ranks, ranks, 1, run_all_to_all); }
void test_ring(size_t endpoints) { job_run(1, endpoints, endpoints, run_ring); }
void test_flood(size_t senders) { job_run(senders + 1, senders + 1, 1, run_flood); }

void test_node(size_t ranks) {
  census = census_create();
  job_run(ranks, ranks, 1, run_node);
}
