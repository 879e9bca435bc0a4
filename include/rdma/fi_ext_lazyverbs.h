/* What the lazyverbs provider offers beyond libfabric's own interface. See fi_lazyverbs(7).
 *
 *     struct fi_lazyverbs_ops_domain *ops;
 *     struct fi_lazyverbs_stats stats;
 *     if (fi_open_ops(&domain->fid, FI_LAZYVERBS_DOMAIN_OPS, 0, (void **)&ops, NULL) == 0)
 *         ops->get_stats(domain, &stats, sizeof stats);
 *
 * Later releases only add to the ends of these structures, and use the arrays' spare entries.
 */
#ifndef FI_EXT_LAZYVERBS_H
#define FI_EXT_LAZYVERBS_H

#include <rdma/fi_domain.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* NOLINTBEGIN: this is C, with libfabric's names. */

#define FI_LAZYVERBS_DOMAIN_OPS "lazyverbs domain ops"

/* The states of a listener, a request, or one side of a connection over verbs. */
enum fi_lazyverbs_state {
  FI_LAZYVERBS_IDLE,
  FI_LAZYVERBS_LISTENING,
  FI_LAZYVERBS_RESOLVING_ADDRESS,
  FI_LAZYVERBS_RESOLVING_ROUTE,
  FI_LAZYVERBS_CONNECTING,
  FI_LAZYVERBS_REQUESTED,
  FI_LAZYVERBS_ACCEPTING,
  FI_LAZYVERBS_ESTABLISHED,
  FI_LAZYVERBS_ENDED,
  FI_LAZYVERBS_DESTROYED,
  FI_LAZYVERBS_MAX_STATES = 16
};

enum fi_lazyverbs_link {
  FI_LAZYVERBS_LINK_SELF,
  FI_LAZYVERBS_LINK_SHM,
  FI_LAZYVERBS_LINK_VERBS,
  FI_LAZYVERBS_MAX_LINKS = 4
};

enum fi_lazyverbs_protocol {
  FI_LAZYVERBS_EAGER,
  FI_LAZYVERBS_RENDEZVOUS,
  FI_LAZYVERBS_RMA,
  FI_LAZYVERBS_ATOMIC,
  FI_LAZYVERBS_MAX_PROTOCOLS = 8
};

#define FI_LAZYVERBS_MAX_RAILS 8

/* The `data` of an FI_NOTIFY event, or of an error entry, on a domain's event queue. Rail 0 is the
 * domain's own port. */
#define FI_LAZYVERBS_EVENT_OF(data) ((data) & 0xff)
#define FI_LAZYVERBS_RAIL_OF(data) ((data) >> 8 & 0xff)

enum fi_lazyverbs_event {
  FI_LAZYVERBS_PORT,        /* the rail's port has come up, or in an error entry, failed */
  FI_LAZYVERBS_RESUMED,     /* a peer's traffic goes on by that rail, on a new connection */
  FI_LAZYVERBS_FAILED_OVER, /* a path to a peer has died, and its traffic goes by that rail */
  FI_LAZYVERBS_FAILED_BACK  /* a path to a peer on that rail has proved itself, and is used again */
};

/* The connections in one state, and the references to them. */
struct fi_lazyverbs_connections {
  uint64_t count;
  uint64_t alloc_refs; /* held by their owners */
  uint64_t qp_refs;    /* held by their queue pairs */
  uint64_t queue_refs; /* held by lists, and by events on their way */
};

struct fi_lazyverbs_traffic {
  uint64_t operations;
  uint64_t bytes;
};

struct fi_lazyverbs_stats {
  /* Of the whole process. librdmacm keeps a context open after the provider has let go of it. */
  uint64_t contexts;
  struct fi_lazyverbs_connections connections[FI_LAZYVERBS_MAX_STATES];

  /* Of the domain. */
  uint64_t pd_refs;
  uint64_t pinned_bytes; /* the lengths of its registrations */
  uint64_t cache_hits;
  uint64_t cache_misses;
  uint64_t cache_invalidations;
  /* What its RDM endpoints, open or closed, have taken on as initiators. A send that the device
   * refuses counts again when it is retried. */
  struct fi_lazyverbs_traffic traffic[FI_LAZYVERBS_MAX_LINKS][FI_LAZYVERBS_MAX_PROTOCOLS];

  /* The domain's ports, with its own, and its events of the three kinds above. `pd_refs` and
   * `pinned_bytes` cover all rails. */
  uint64_t rails;
  uint64_t resumes;
  uint64_t fail_overs;
  uint64_t fail_backs;
  /* Of the reads and writes that its endpoints were free to stripe, what each rail has moved. */
  uint64_t striped_bytes[FI_LAZYVERBS_MAX_RAILS];
};

struct fi_lazyverbs_ops_domain {
  size_t size;
  /* Fills `size` bytes, with zeros for fields that this release lacks. It opens nothing, and is
   * safe from any thread. Returns 0, or a negative libfabric error. */
  int (*get_stats)(struct fid_domain* domain, struct fi_lazyverbs_stats* stats, size_t size);
};

/* NOLINTEND */

#ifdef __cplusplus
}
#endif

#endif
