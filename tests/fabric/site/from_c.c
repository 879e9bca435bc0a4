/* The extension as a strict C99 program uses it. Its header comes first, and so stands alone. */
#undef _GNU_SOURCE
#include <rdma/fi_ext_lazyverbs.h>

int get_stats_from_c(struct fid_domain* domain, struct fi_lazyverbs_stats* stats) {
  void* table = NULL;
  const int error = fi_open_ops(&domain->fid, FI_LAZYVERBS_DOMAIN_OPS, 0, &table, NULL);
  const struct fi_lazyverbs_ops_domain* ops = table;
  return error != 0 ? error : ops->get_stats(domain, stats, sizeof *stats);
}
