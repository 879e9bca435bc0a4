// Opens FI_EP_RDM endpoints of the provider in FI_PROVIDER, as an MPI library would.
#pragma once

#include <rdma/fabric.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_tagged.h>

#include "fabric_call.h"

enum { RdmNameSize = 256, RdmContextBits = 8 };

struct RdmDomain {
  struct fi_info* offer;
  struct fid_fabric* fabric;
  struct fid_domain* domain;
  struct fid_av* av;
};

struct RdmEndpoint {
  struct fid_cq* cq;
  // They differ only for the contexts of a scalable endpoint.
  struct fid_ep *ep, *receiving;
};

// Tagged messages with manual progress, and `caps` beside them. Fails over any other provider.
struct fi_info* rdm_find_offers(uint64_t caps, enum fi_threading threading, uint64_t send_flags);
// An IPv4 offer if there is one, since the first may have a link-local address.
struct fi_info* rdm_routable_offer(struct fi_info* offers);
void rdm_report_version(const struct fi_info* offer);

// `addresses` is the expected size of the address vector, or 0.
struct RdmDomain rdm_open_domain(struct fi_info* offer, size_t addresses);
void rdm_close_domain(const struct RdmDomain* domain);
struct RdmEndpoint rdm_open_endpoint(const struct RdmDomain* domain);
void rdm_close_endpoint(const struct RdmEndpoint* endpoint);

// The domain's offer must have FI_NAMED_RX_CTX.
struct fid_ep* rdm_open_scalable(const struct RdmDomain* domain, size_t contexts);
// The two contexts of one index, on one queue.
struct RdmEndpoint rdm_open_contexts(const struct RdmDomain* domain, struct fid_ep* scalable,
                                     int index);

void rdm_get_name(const struct RdmEndpoint* endpoint, char name[RdmNameSize]);
fi_addr_t rdm_insert(const struct RdmDomain* domain, const void* name);
__attribute__((noreturn)) void rdm_fail_read(struct fid_cq* cq, ssize_t result);
