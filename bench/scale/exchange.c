#include "exchange.h"

#include <string.h>

struct Exchange exchange_prepare(struct Job* job, size_t largest_size) {
  const size_t pairs = job->count * job->ranks;
  return (struct Exchange){.job = job,
                           .largest_size = largest_size,
                           .out = allocate(job->count * largest_size),
                           .in = allocate(pairs * largest_size),
                           .contexts = allocate(2 * pairs * sizeof(struct fi_context2))};
}

static bool sends_to(enum Pattern pattern, size_t from, size_t to) {
  return from != to && (pattern == AllToAll || (pattern == AllToFirst ? to : from) == 0);
}

// Also a message's first word.
static uint64_t tag_of(const struct Exchange* exchange, size_t from) {
  return exchange->round * MaxRanks + from;
}

static void post_receives(struct Exchange* exchange, enum Pattern pattern, size_t size) {
  struct Job* job = exchange->job;
  for (size_t pair = 0; pair < job->count * job->ranks; pair++) {
    const size_t local = pair / job->ranks, from = pair % job->ranks;
    if (!sends_to(pattern, from, job->first + local)) continue;
    CALL(fi_trecv, job->endpoints[local].ep, exchange->in + pair * exchange->largest_size, size,
         NULL, FI_ADDR_UNSPEC, tag_of(exchange, from), 0, &exchange->contexts[2 * pair]);
    job->pending++;
  }
}

// Sends to the ranks after this one in turn, from `step` until it must wait. Returns the next step.
static size_t send_some(struct Exchange* exchange, enum Pattern pattern, size_t size, size_t local,
                        size_t step) {
  struct Job* job = exchange->job;
  const size_t from = job->first + local;
  for (; step < job->ranks; step++) {
    const size_t to = (from + step) % job->ranks;
    if (!sends_to(pattern, from, to)) continue;
    const ssize_t result =
        fi_tsend(job->endpoints[local].ep, exchange->out + local * exchange->largest_size, size,
                 NULL, job->addresses[to], tag_of(exchange, from),
                 &exchange->contexts[2 * (local * job->ranks + to) + 1]);
    if (result == -FI_EAGAIN) break;
    check("fi_tsend", result);
    job->pending++;
  }
  return step;
}

static void check_received(const struct Exchange* exchange, enum Pattern pattern) {
  const struct Job* job = exchange->job;
  for (size_t pair = 0; pair < job->count * job->ranks; pair++) {
    const size_t from = pair % job->ranks;
    const uint64_t expected = tag_of(exchange, from);
    if (sends_to(pattern, from, job->first + pair / job->ranks) &&
        memcmp(exchange->in + pair * exchange->largest_size, &expected, sizeof expected) != 0) {
      fail("a message", "it arrived changed");
    }
  }
}

double exchange_run(struct Exchange* exchange, enum Pattern pattern, size_t size) {
  struct Job* job = exchange->job;
  size_t steps[MaxRanks] = {0};
  exchange->round++;
  for (size_t local = 0; local < job->count; local++) {
    const uint64_t word = tag_of(exchange, job->first + local);
    memcpy(exchange->out + local * exchange->largest_size, &word, sizeof word);
  }
  post_receives(exchange, pattern, size);
  job_barrier(job);

  const double start = seconds_now();
  for (bool has_unsent = true; has_unsent || job->pending; job_progress(job)) {
    has_unsent = false;
    for (size_t local = 0; local < job->count; local++) {
      steps[local] = send_some(exchange, pattern, size, local, steps[local]);
      has_unsent |= steps[local] < job->ranks;
    }
  }
  job_barrier(job);
  const double seconds = seconds_now() - start;
  check_received(exchange, pattern);
  return seconds;
}
