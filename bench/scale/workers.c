// What each further worker of a process costs, within the limits that the process was given.
#include <dirent.h>
#include <rdma/fi_ext_lazyverbs.h>
#include <rdma/fi_tagged.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "../common/rdm.h"
#include "memory.h"
#include "tests.h"

struct Holdings {
  struct Memory memory;
  double descriptors, queue_pairs;
};

static struct PeerName {
  atomic_bool is_set;
  char bytes[RdmNameSize];
}* peer_name;

static struct RdmDomain open_domain(uint64_t caps) {
  return rdm_open_domain(rdm_routable_offer(rdm_find_offers(caps, FI_THREAD_COMPLETION, 0)), 0);
}

// It only makes progress, and keeps what it is sent.
static void start_peer(void) {
  peer_name = allocate_shared(sizeof *peer_name);
  const pid_t child = fork();
  if (child < 0) fail_call("fork");
  if (child != 0) return;
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  const struct RdmDomain domain = open_domain(0);
  const struct RdmEndpoint endpoint = rdm_open_endpoint(&domain);
  rdm_get_name(&endpoint, peer_name->bytes);
  for (peer_name->is_set = true;; usleep(1000)) fi_cq_read(endpoint.cq, NULL, 0);
}

static struct Holdings holdings_now(const struct RdmDomain* domain) {
  struct Holdings now = {.memory = memory_now()};
  DIR* list = opendir("/proc/self/fd");
  if (!list) fail_call("/proc/self/fd");
  while (readdir(list)) now.descriptors++;
  closedir(list);

  struct fi_lazyverbs_ops_domain* extension = NULL;
  struct fi_lazyverbs_stats stats;
  CALL(fi_open_ops, &domain->domain->fid, FI_LAZYVERBS_DOMAIN_OPS, 0, (void**)&extension, NULL);
  CALL(extension->get_stats, domain->domain, &stats, sizeof stats);
  now.queue_pairs = (double)stats.connections[FI_LAZYVERBS_ESTABLISHED].qp_refs;
  return now;
}

static void report_each(const char* kind, const char* stage, size_t count, struct Holdings before,
                        struct Holdings after) {
  const struct {
    const char* name;
    double growth;
  } figures[] = {{"heap_bytes", after.memory.heap - before.memory.heap},
                 {"resident_bytes", after.memory.resident - before.memory.resident},
                 {"pinned_bytes", after.memory.pinned - before.memory.pinned},
                 {"descriptors", after.descriptors - before.descriptors},
                 {"queue_pairs", after.queue_pairs - before.queue_pairs}};
  for (size_t i = 0; i < sizeof figures / sizeof *figures; i++) {
    char metric[80];
    snprintf(metric, sizeof metric, "%s_%s_%s_each", kind, stage, figures[i].name);
    report(metric, count, figures[i].growth / (double)(count - 1));
  }
}

static void send_to(const struct RdmEndpoint* endpoint, fi_addr_t peer) {
  static const char message[4096];
  struct fi_context2 context;
  struct fi_cq_tagged_entry entry;
  CALL(fi_tsend, endpoint->ep, message, sizeof message, NULL, peer, 0, &context);
  for (ssize_t count = 0; (count = fi_cq_read(endpoint->cq, &entry, 1)) != 1; usleep(1000)) {
    if (count != -FI_EAGAIN) rdm_fail_read(endpoint->cq, count);
  }
}

static void measure(const char* kind, size_t count, bool is_scalable) {
  start_peer();
  const struct RdmDomain domain = open_domain(is_scalable ? FI_NAMED_RX_CTX : 0);
  struct fid_ep* scalable = is_scalable ? rdm_open_scalable(&domain, count) : NULL;
  struct RdmEndpoint* workers = allocate(count * sizeof *workers);
  struct Holdings before = {0};
  for (size_t i = 0; i < count; i++) {
    workers[i] =
        scalable ? rdm_open_contexts(&domain, scalable, (int)i) : rdm_open_endpoint(&domain);
    if (i == 0) before = holdings_now(&domain);
  }
  report_each(kind, "enabled", count, before, holdings_now(&domain));

  while (!peer_name->is_set) usleep(1000);
  const fi_addr_t peer = rdm_insert(&domain, peer_name->bytes);
  for (size_t i = 0; i < count; i++) {
    send_to(&workers[i], peer);
    if (i == 0) before = holdings_now(&domain);
  }
  const struct Holdings after = holdings_now(&domain);
  report_each(kind, "connected", count, before, after);
  report(is_scalable ? "context_pinned_bytes_in_all" : "worker_pinned_bytes_in_all", count,
         after.memory.pinned);
}

void test_workers(size_t count) { measure("worker", count, false); }

void test_contexts(size_t count) { measure("context", count, true); }
