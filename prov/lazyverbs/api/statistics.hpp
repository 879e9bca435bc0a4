// The figures of fi_ext_lazyverbs.h.
#pragma once

#include <rdma/fi_ext_lazyverbs.h>

#include "api/domain.hpp"

namespace lazyverbs {

fi_lazyverbs_ops_domain* extension_operations();

// For FI_LAZYVERBS_STATS.
void log_statistics(Domain& domain);

}  // namespace lazyverbs
