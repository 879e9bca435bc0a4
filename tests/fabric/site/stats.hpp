#pragma once

#include <rdma/fi_ext_lazyverbs.h>

#include "support/owned.hpp"

extern "C" int get_stats_from_c(fid_domain* domain, fi_lazyverbs_stats* stats);

namespace site {

inline fi_lazyverbs_stats stats_of(const support::Owned<fid_domain>& domain) {
  fi_lazyverbs_stats stats{};
  CHECK_EQ(get_stats_from_c(domain.get(), &stats), 0);
  return stats;
}

}  // namespace site
