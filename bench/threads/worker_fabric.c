// Workers over FI_EP_RDM: endpoints of one domain and one address vector.
#include <rdma/fi_tagged.h>

#include "../common/rdm.h"
#include "worker.h"

enum { PollBatch = 16 };

struct Worker {
  struct RdmEndpoint endpoint;
  fi_addr_t peer;
};

static struct RdmDomain domain;

void library_open(enum Threading threading) {
  static const enum fi_threading models[] = {FI_THREAD_DOMAIN, FI_THREAD_COMPLETION,
                                             FI_THREAD_SAFE};
  domain = rdm_open_domain(rdm_routable_offer(rdm_find_offers(0, models[threading], 0)), 0);
}

void library_report_version(void) { rdm_report_version(domain.offer); }

struct Worker* worker_open(char name[WorkerNameSize]) {
  struct Worker* worker = allocate(sizeof *worker);
  worker->endpoint = rdm_open_endpoint(&domain);
  rdm_get_name(&worker->endpoint, name);
  return worker;
}

void worker_connect(struct Worker* worker, const char peer[WorkerNameSize]) {
  worker->peer = rdm_insert(&domain, peer);
}

void worker_progress(struct Worker* worker) {
  struct fi_cq_tagged_entry entries[PollBatch];
  const ssize_t count = fi_cq_read(worker->endpoint.cq, entries, PollBatch);
  if (count < 0 && count != -FI_EAGAIN) rdm_fail_read(worker->endpoint.cq, count);
  for (ssize_t i = 0; i < count; i++) {
    struct Receive* receive = entries[i].op_context;
    atomic_store_explicit(&receive->is_done, true, memory_order_release);
  }
}

void worker_send(struct Worker* worker, uint64_t tag, const uint64_t* word) {
  for (;; worker_progress(worker)) {
    const ssize_t result = fi_tinject(worker->endpoint.ep, word, sizeof *word, worker->peer, tag);
    if (result == 0) return;
    if (result != -FI_EAGAIN) check("sending", result);
  }
}

void worker_receive(struct Worker* worker, uint64_t tag, struct Receive* receive) {
  CALL(fi_trecv, worker->endpoint.ep, &receive->word, sizeof receive->word, NULL, FI_ADDR_UNSPEC,
       tag, 0, receive);
}

void worker_close(struct Worker* worker) { rdm_close_endpoint(&worker->endpoint); }
