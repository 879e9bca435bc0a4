#include "job.h"

#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>

#include <sys/wait.h>
#include <unistd.h>

enum { PollBatch = 16 };

void job_progress(struct Job* job) {
  const size_t pending = job->pending;
  for (size_t i = 0; i < job->count; i++) {
    struct fi_cq_tagged_entry entries[PollBatch];
    const ssize_t count = fi_cq_read(job->endpoints[i].cq, entries, PollBatch);
    if (count < 0 && count != -FI_EAGAIN) rdm_fail_read(job->endpoints[i].cq, count);
    if (count > 0) job->pending -= (size_t)count;
  }
  if (job->pending == pending) usleep(100);
}

static size_t arrive(struct Job* job) {
  job->board->arrivals++;
  return ++job->barriers * job->processes;
}

void job_barrier(struct Job* job) {
  for (const size_t all = arrive(job); job->board->arrivals < all;) job_progress(job);
}

void job_quiet_barrier(struct Job* job) {
  for (const size_t all = arrive(job); job->board->arrivals < all;) usleep(10 * 1000);
}

static void run_process(struct Job* job, void (*body)(struct Job*)) {
  // Not SIGTERM: libraries that libfabric loads catch it, and may hang as they exit.
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (job->count > 1) lift_limits();
  struct fi_info* offers = rdm_find_offers(job->caps, FI_THREAD_DOMAIN, 0);
  job->domain = rdm_open_domain(rdm_routable_offer(offers), job->ranks);
  for (size_t i = 0; i < job->count; i++) {
    job->endpoints[i] = rdm_open_endpoint(&job->domain);
    rdm_get_name(&job->endpoints[i], job->board->names[job->first + i]);
  }
  job_quiet_barrier(job);
  for (size_t rank = 0; rank < job->ranks; rank++) {
    job->addresses[rank] = rdm_insert(&job->domain, job->board->names[rank]);
  }
  job_quiet_barrier(job);
  body(job);
  job_barrier(job);
  for (size_t i = 0; i < job->count; i++) rdm_close_endpoint(&job->endpoints[i]);
  rdm_close_domain(&job->domain);
  fi_freeinfo(offers);
}

void job_run(size_t processes, size_t ranks, size_t ranks_in_first, void (*body)(struct Job*)) {
  job_run_with(0, processes, ranks, ranks_in_first, body);
}

void job_run_with(uint64_t caps, size_t processes, size_t ranks, size_t ranks_in_first,
                  void (*body)(struct Job*)) {
  static struct Job job;
  job = (struct Job){.caps = caps, .processes = processes, .ranks = ranks};
  job.board = allocate_shared(sizeof *job.board);

  for (size_t process = 0; process < processes; process++, job.first += job.count) {
    job.count = process == 0 ? ranks_in_first : (ranks - job.first) / (processes - process);
    const pid_t child = fork();
    if (child < 0) fail_call("fork");
    if (child > 0) continue;
    run_process(&job, body);
    exit(EXIT_SUCCESS);
  }
  for (int status = 0; wait(&status) > 0;) {
    if (status != 0) fail("the job", "one of its processes failed");
  }
}
