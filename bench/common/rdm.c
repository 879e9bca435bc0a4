#include "rdm.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct fi_info* rdm_find_offers(uint64_t caps, enum fi_threading threading, uint64_t send_flags) {
  struct fi_info *hints = fi_allocinfo(), *offers = NULL;
  if (!hints) fail("fi_allocinfo", "out of memory");
  hints->caps = FI_TAGGED | caps;
  hints->mode = FI_CONTEXT | FI_CONTEXT2;
  hints->ep_attr->type = FI_EP_RDM;
  hints->domain_attr->threading = threading;
  hints->domain_attr->data_progress = FI_PROGRESS_MANUAL;
  hints->domain_attr->mr_mode = FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
  hints->tx_attr->op_flags = send_flags;
  // FI_PROVIDER=lnx would hide the providers that it links.
  if (getenv("FI_LNX_PROV_LINKS")) hints->fabric_attr->prov_name = strdup("lnx");
  CALL(fi_getinfo, FI_VERSION(1, 17), NULL, NULL, 0, hints, &offers);
  fi_freeinfo(hints);

  const char *wanted = getenv("FI_PROVIDER"), *found = offers->fabric_attr->prov_name;
  if (wanted && strcmp(wanted, found) != 0) fail(found, "not the provider in FI_PROVIDER");
  return offers;
}

struct fi_info* rdm_routable_offer(struct fi_info* offers) {
  for (struct fi_info* offer = offers; offer; offer = offer->next) {
    if (strcmp(offer->fabric_attr->prov_name, offers->fabric_attr->prov_name) != 0) continue;
    if (offer->addr_format == FI_SOCKADDR_IN) return offer;
  }
  return offers;
}

void rdm_report_version(const struct fi_info* offer) {
  char version[256];
  snprintf(version, sizeof version, "%s on %s, libfabric %u.%u", offer->fabric_attr->prov_name,
           offer->domain_attr->name, FI_MAJOR(fi_version()), FI_MINOR(fi_version()));
  report_version(version);
}

struct RdmDomain rdm_open_domain(struct fi_info* offer, size_t addresses) {
  struct RdmDomain opened = {.offer = offer};
  struct fi_av_attr attributes = {.type = FI_AV_TABLE, .count = addresses};
  if (offer->caps & FI_NAMED_RX_CTX) attributes.rx_ctx_bits = RdmContextBits;
  CALL(fi_fabric, offer->fabric_attr, &opened.fabric, NULL);
  CALL(fi_domain, opened.fabric, offer, &opened.domain, NULL);
  CALL(fi_av_open, opened.domain, &attributes, &opened.av, NULL);
  return opened;
}

void rdm_close_domain(const struct RdmDomain* domain) {
  CALL(fi_close, &domain->av->fid);
  CALL(fi_close, &domain->domain->fid);
  CALL(fi_close, &domain->fabric->fid);
}

static struct RdmEndpoint open_queue(const struct RdmDomain* domain) {
  struct RdmEndpoint opened = {0};
  struct fi_cq_attr attributes = {.format = FI_CQ_FORMAT_TAGGED};
  CALL(fi_cq_open, domain->domain, &attributes, &opened.cq, NULL);
  return opened;
}

struct RdmEndpoint rdm_open_endpoint(const struct RdmDomain* domain) {
  struct RdmEndpoint opened = open_queue(domain);
  CALL(fi_endpoint, domain->domain, domain->offer, &opened.ep, NULL);
  CALL(fi_ep_bind, opened.ep, &domain->av->fid, 0);
  CALL(fi_ep_bind, opened.ep, &opened.cq->fid, FI_TRANSMIT | FI_RECV);
  CALL(fi_enable, opened.ep);
  opened.receiving = opened.ep;
  return opened;
}

struct fid_ep* rdm_open_scalable(const struct RdmDomain* domain, size_t contexts) {
  struct fid_ep* scalable = NULL;
  domain->offer->ep_attr->tx_ctx_cnt = domain->offer->ep_attr->rx_ctx_cnt = contexts;
  CALL(fi_scalable_ep, domain->domain, domain->offer, &scalable, NULL);
  CALL(fi_scalable_ep_bind, scalable, &domain->av->fid, 0);
  CALL(fi_enable, scalable);
  return scalable;
}

struct RdmEndpoint rdm_open_contexts(const struct RdmDomain* domain, struct fid_ep* scalable,
                                     int index) {
  struct RdmEndpoint opened = open_queue(domain);
  CALL(fi_tx_context, scalable, index, NULL, &opened.ep, NULL);
  CALL(fi_rx_context, scalable, index, NULL, &opened.receiving, NULL);
  CALL(fi_ep_bind, opened.ep, &opened.cq->fid, FI_TRANSMIT);
  CALL(fi_ep_bind, opened.receiving, &opened.cq->fid, FI_RECV);
  CALL(fi_enable, opened.ep);
  CALL(fi_enable, opened.receiving);
  return opened;
}

void rdm_close_endpoint(const struct RdmEndpoint* endpoint) {
  CALL(fi_close, &endpoint->ep->fid);
  if (endpoint->receiving != endpoint->ep) CALL(fi_close, &endpoint->receiving->fid);
  CALL(fi_close, &endpoint->cq->fid);
}

void rdm_get_name(const struct RdmEndpoint* endpoint, char name[RdmNameSize]) {
  size_t size = RdmNameSize;
  memset(name, 0, size);
  CALL(fi_getname, &endpoint->ep->fid, name, &size);
}

fi_addr_t rdm_insert(const struct RdmDomain* domain, const void* name) {
  fi_addr_t address = FI_ADDR_NOTAVAIL;
  if (fi_av_insert(domain->av, name, 1, &address, 0, NULL) != 1) {
    fail("fi_av_insert", "name refused");
  }
  return address;
}

void rdm_fail_read(struct fid_cq* cq, ssize_t result) {
  struct fi_cq_err_entry entry = {0};
  if (result == -FI_EAVAIL && fi_cq_readerr(cq, &entry, 0) == 1) {
    fail("a completion", fi_strerror(entry.err));
  }
  fail("fi_cq_read", fi_strerror((int)-result));
}
