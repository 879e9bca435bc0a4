// Messages over one FI_EP_MSG connection of the provider in FI_PROVIDER, between its first two
// domains, or within its only one.
#include <netinet/in.h>
#include <rdma/fabric.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <stdbool.h>
#include <string.h>

#include "../common/fabric_call.h"
#include "probe.h"

struct End {
  struct fid_fabric* fabric;
  struct fid_eq* eq;
  struct fid_domain* domain;
  struct fid_cq* cq;
  struct fid_mr* region;
  struct fid_ep* endpoint;
  void* descriptor;
  bool is_connected;
};

static struct fi_info *hints, *offers;
static struct fid_pep* listener;
static struct End sender, receiver;

static void find_offers(void) {
  hints = fi_allocinfo();
  if (!hints) fail("fi_allocinfo", "out of memory");
  hints->caps = FI_MSG;
  hints->addr_format = FI_SOCKADDR_IN;
  hints->ep_attr->type = FI_EP_MSG;
  hints->domain_attr->threading = FI_THREAD_DOMAIN;
  hints->domain_attr->mr_mode = FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
  CALL(fi_getinfo, FI_VERSION(1, 17), NULL, NULL, 0, hints, &offers);
}

static struct fi_info* offer_on_second_domain(void) {
  for (struct fi_info* offer = offers->next; offer; offer = offer->next) {
    if (offer->src_addr && strcmp(offer->domain_attr->name, offers->domain_attr->name) != 0) {
      return offer;
    }
  }
  return offers;
}

static void open_end(struct End* end, struct fi_info* offer, struct Window* window) {
  struct fi_eq_attr eq_attributes = {.wait_obj = FI_WAIT_NONE};
  struct fi_cq_attr cq_attributes = {.format = FI_CQ_FORMAT_MSG};
  CALL(fi_fabric, offer->fabric_attr, &end->fabric, NULL);
  CALL(fi_eq_open, end->fabric, &eq_attributes, &end->eq, NULL);
  CALL(fi_domain, end->fabric, offer, &end->domain, NULL);
  CALL(fi_cq_open, end->domain, &cq_attributes, &end->cq, NULL);
  CALL(fi_mr_reg, end->domain, window, sizeof *window, FI_SEND | FI_RECV, 0, 0, 0, &end->region,
       NULL);
  end->descriptor = fi_mr_desc(end->region);
}

static void open_endpoint(struct End* end, struct fi_info* info) {
  CALL(fi_endpoint, end->domain, info, &end->endpoint, NULL);
  CALL(fi_ep_bind, end->endpoint, &end->eq->fid, 0);
  CALL(fi_ep_bind, end->endpoint, &end->cq->fid, FI_TRANSMIT | FI_RECV);
  CALL(fi_enable, end->endpoint);
}

// verbs wants to know the destination when it makes the endpoint.
static void request_connection(void) {
  struct sockaddr_in destination;
  size_t size = sizeof destination;
  struct fi_info* route = NULL;
  CALL(fi_getname, &listener->fid, &destination, &size);
  hints->src_addr = offers->src_addr;
  hints->src_addrlen = offers->src_addrlen;
  hints->dest_addr = &destination;
  hints->dest_addrlen = size;
  CALL(fi_getinfo, FI_VERSION(1, 17), NULL, NULL, 0, hints, &route);
  hints->src_addr = hints->dest_addr = NULL;
  open_endpoint(&sender, route);
  CALL(fi_connect, sender.endpoint, &destination, NULL, 0);
  fi_freeinfo(route);
}

static void take_event(struct End* end) {
  struct fi_eq_cm_entry entry;
  uint32_t type = 0;
  const ssize_t size = fi_eq_read(end->eq, &type, &entry, sizeof entry, 0);
  if (size == -FI_EAGAIN) return;
  if (size < 0) check("fi_eq_read", size);
  if (type == FI_SHUTDOWN) fail("the connection", "it ended");
  if (type == FI_CONNECTED) end->is_connected = true;
  if (type != FI_CONNREQ) return;
  open_endpoint(end, entry.info);
  CALL(fi_accept, end->endpoint, NULL, 0);
  fi_freeinfo(entry.info);
}

static void close_end(struct End* end) {
  CALL(fi_close, &end->endpoint->fid);
  CALL(fi_close, &end->region->fid);
  CALL(fi_close, &end->cq->fid);
  CALL(fi_close, &end->domain->fid);
  CALL(fi_close, &end->eq->fid);
  CALL(fi_close, &end->fabric->fid);
}

ALWAYS_INLINE int take_completions(struct End* end) {
  struct fi_cq_msg_entry entries[PollBatch];
  const ssize_t count = fi_cq_read(end->cq, entries, PollBatch);
  if (count == -FI_EAGAIN) return 0;
  if (count < 0) check("fi_cq_read", count);
  return (int)count;
}

static inline void post_receive(uint64_t* word, uint64_t index) {
  (void)index;
  CALL(fi_recv, receiver.endpoint, word, sizeof *word, receiver.descriptor, FI_ADDR_UNSPEC, word);
}

static inline ssize_t try_send(uint64_t* word, uint64_t index, enum SendKind kind) {
  (void)index;
  if (kind == Inject) return fi_inject(sender.endpoint, word, sizeof *word, FI_ADDR_UNSPEC);
  return fi_send(sender.endpoint, word, sizeof *word, sender.descriptor, FI_ADDR_UNSPEC, word);
}

#include "fabric_window.h"

static const char* open_path(struct Window* window, struct Setup setup) {
  if (setup.threading != PerDomain) fail("threading", "this path has no such phase");
  find_offers();
  struct fi_info* listening = offer_on_second_domain();
  open_end(&sender, offers, window);
  open_end(&receiver, listening, window);
  CALL(fi_passive_ep, receiver.fabric, listening, &listener, NULL);
  CALL(fi_pep_bind, listener, &receiver.eq->fid, 0);
  CALL(fi_listen, listener);
  request_connection();
  while (!sender.is_connected || !receiver.is_connected) {
    take_event(&sender);
    take_event(&receiver);
    usleep(1000);
  }
  return offers->fabric_attr->prov_name;
}

static void close_path(void) {
  CALL(fi_close, &listener->fid);
  close_end(&sender);
  close_end(&receiver);
  fi_freeinfo(offers);
  fi_freeinfo(hints);
}

const struct Path path = {
    .open = open_path, .close = close_path, .move_window = move_window, .poll_empty = poll_empty};
