#pragma once

#include <infiniband/verbs.h>

#include <cstddef>

namespace lazyverbs {

// Whether the kernel has more than `count` completion queues in this context. False on a kernel too
// old to say, which is before Linux 5.0.
bool has_more_cqs_than(const ibv_context& context, size_t count);

}  // namespace lazyverbs
