// Tagged messages between two FI_EP_RDM endpoints of the provider in FI_PROVIDER, on its first two
// domains, or twice on its only one.
#include <rdma/fabric.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_tagged.h>
#include <string.h>

#include "probe.h"

struct End {
  struct fid_fabric* fabric;
  struct fid_domain* domain;
  struct fid_av* av;
  struct fid_cq* cq;
  struct fid_ep* endpoint;
  fi_addr_t peer;
  struct fi_context2 contexts[WindowSize];
};

static struct fi_info* offers;
static struct End sender, receiver;

static inline void check(const char* call, ssize_t result) {
  if (result != 0) probe_fail(call, fi_strerror((int)-result));
}
#define CALL(function, ...) check(#function, function(__VA_ARGS__))

static void find_offers(void) {
  struct fi_info* hints = fi_allocinfo();
  if (!hints) probe_fail("fi_allocinfo", "out of memory");
  hints->caps = FI_TAGGED | FI_DIRECTED_RECV;
  hints->mode = FI_CONTEXT | FI_CONTEXT2;
  hints->ep_attr->type = FI_EP_RDM;
  hints->domain_attr->threading = FI_THREAD_DOMAIN;
  hints->domain_attr->data_progress = FI_PROGRESS_MANUAL;
  hints->domain_attr->mr_mode = FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
  if (strcmp(probe_variant, "delivery") == 0) hints->tx_attr->op_flags = FI_DELIVERY_COMPLETE;
  CALL(fi_getinfo, FI_VERSION(1, 17), NULL, NULL, 0, hints, &offers);
  fi_freeinfo(hints);
}

static struct fi_info* offer_on_second_domain(void) {
  for (struct fi_info* offer = offers->next; offer; offer = offer->next) {
    if (offer->addr_format == offers->addr_format &&
        strcmp(offer->domain_attr->name, offers->domain_attr->name) != 0) {
      return offer;
    }
  }
  return offers;
}

static void open_end(struct End* end, struct fi_info* offer) {
  struct fi_av_attr av_attributes = {.type = FI_AV_TABLE};
  struct fi_cq_attr cq_attributes = {.format = FI_CQ_FORMAT_TAGGED};
  CALL(fi_fabric, offer->fabric_attr, &end->fabric, NULL);
  CALL(fi_domain, end->fabric, offer, &end->domain, NULL);
  CALL(fi_av_open, end->domain, &av_attributes, &end->av, NULL);
  CALL(fi_cq_open, end->domain, &cq_attributes, &end->cq, NULL);
  CALL(fi_endpoint, end->domain, offer, &end->endpoint, NULL);
  CALL(fi_ep_bind, end->endpoint, &end->av->fid, 0);
  CALL(fi_ep_bind, end->endpoint, &end->cq->fid, FI_TRANSMIT | FI_RECV);
  CALL(fi_enable, end->endpoint);
}

static void learn_peer(struct End* end, const struct End* peer) {
  char name[256];
  size_t size = sizeof name;
  CALL(fi_getname, &peer->endpoint->fid, name, &size);
  if (fi_av_insert(end->av, name, 1, &end->peer, 0, NULL) != 1) {
    probe_fail("fi_av_insert", "name refused");
  }
}

static void close_end(struct End* end) {
  CALL(fi_close, &end->endpoint->fid);
  CALL(fi_close, &end->cq->fid);
  CALL(fi_close, &end->av->fid);
  CALL(fi_close, &end->domain->fid);
  CALL(fi_close, &end->fabric->fid);
}

static int take_completions(struct End* end) {
  struct fi_cq_tagged_entry entries[PollBatch];
  const ssize_t count = fi_cq_read(end->cq, entries, PollBatch);
  if (count == -FI_EAGAIN) return 0;
  if (count < 0) check("fi_cq_read", count);
  return (int)count;
}

static ssize_t try_send(const uint64_t* word, uint64_t tag, enum SendKind kind) {
  if (kind == Inject) return fi_tinject(sender.endpoint, word, sizeof *word, sender.peer, tag);
  return fi_tsend(sender.endpoint, word, sizeof *word, NULL, sender.peer, tag,
                  &sender.contexts[tag]);
}

const char* path_open(struct Window* window) {
  (void)window;  // Without FI_MR_LOCAL there is nothing to register.
  find_offers();
  open_end(&sender, offers);
  open_end(&receiver, offer_on_second_domain());
  learn_peer(&sender, &receiver);
  learn_peer(&receiver, &sender);
  return offers->fabric_attr->prov_name;
}

void path_move_window(struct Window* window, enum SendKind kind) {
  int sends_due = kind == Inject ? 0 : WindowSize, receives_due = WindowSize;
  for (uint64_t tag = 0; tag < WindowSize; tag++) {
    CALL(fi_trecv, receiver.endpoint, &window->in[tag], sizeof window->in[tag], NULL, receiver.peer,
         tag, 0, &receiver.contexts[tag]);
  }
  for (uint64_t tag = 0; tag < WindowSize; tag++) {
    ssize_t result = 0;
    while ((result = try_send(&window->out[tag], tag, kind)) == -FI_EAGAIN) {
      sends_due -= take_completions(&sender);
      receives_due -= take_completions(&receiver);
    }
    check("sending", result);
  }
  do {
    int taken = 0;
    let_traffic_settle();
    while (receives_due > 0 && (taken = take_completions(&receiver))) receives_due -= taken;
    while ((taken = take_completions(&sender))) sends_due -= taken;
  } while (sends_due > 0 || receives_due > 0);
}

void path_poll_empty(void) {
  for (int i = 0; i < Operations; i++) take_completions(&sender);
}

void path_close(void) {
  close_end(&sender);
  close_end(&receiver);
  fi_freeinfo(offers);
}
