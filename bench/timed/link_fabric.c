// The link over FI_EP_RDM. It injects what the provider lets it, and leaves registration to it.
#include "../common/rdm.h"
#include "link.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum { PollBatch = 16 };

struct Operation {
  struct fi_context2 context;
  int* pending;
};

// The tests finish a window before they start the next, so a ring never laps a live operation.
struct Ring {
  struct Operation operations[MaxWindow];
  unsigned next;
};

struct Pending link_pending[Lanes];

static struct Ring sends[Lanes], receives[Lanes];
static struct fi_info* offers;
static struct RdmDomain domain;
static struct RdmEndpoint endpoint;
static fi_addr_t peer_address;
static size_t inject_size;

void link_open(char name[LinkNameSize]) {
  offers = rdm_find_offers(0, FI_THREAD_DOMAIN, 0);
  domain = rdm_open_domain(rdm_routable_offer(offers), 0);
  endpoint = rdm_open_endpoint(&domain);
  inject_size = domain.offer->tx_attr->inject_size;
  rdm_get_name(&endpoint, name);
}

void link_connect(const char peer[LinkNameSize]) { peer_address = rdm_insert(&domain, peer); }

void link_report_version(void) { rdm_report_version(domain.offer); }

void link_progress(void) {
  struct fi_cq_tagged_entry entries[PollBatch];
  const ssize_t count = fi_cq_read(endpoint.cq, entries, PollBatch);
  if (count < 0 && count != -FI_EAGAIN) rdm_fail_read(endpoint.cq, count);
  for (ssize_t i = 0; i < count; i++) --*((struct Operation*)entries[i].op_context)->pending;
}

static struct Operation* begin(struct Ring* ring, int* pending) {
  struct Operation* operation = &ring->operations[ring->next++ % MaxWindow];
  operation->pending = pending;
  ++*pending;
  return operation;
}

void link_send(enum Lane lane, const void* data, size_t size) {
  struct Operation* operation =
      size <= inject_size ? NULL : begin(&sends[lane], &link_pending[lane].sends);
  for (;; link_progress()) {
    const ssize_t result =
        operation ? fi_tsend(endpoint.ep, data, size, NULL, peer_address, lane, operation)
                  : fi_tinject(endpoint.ep, data, size, peer_address, lane);
    if (result == 0) return;
    if (result != -FI_EAGAIN) check("sending", result);
  }
}

void link_receive(enum Lane lane, void* data, size_t size) {
  struct Operation* operation = begin(&receives[lane], &link_pending[lane].receives);
  CALL(fi_trecv, endpoint.ep, data, size, NULL, FI_ADDR_UNSPEC, lane, 0, operation);
}

void link_close(void) {
  // libfabric 2.6's lnx crashes as it closes.
  if (strcmp(domain.offer->fabric_attr->prov_name, "lnx") == 0) _exit(fflush(stdout) != 0);
  rdm_close_endpoint(&endpoint);
  rdm_close_domain(&domain);
  fi_freeinfo(offers);
}
