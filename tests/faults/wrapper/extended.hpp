// Thread domains, ibv_wr_* and extended polling, as a strict profile's adapter has them. They are
// checked here, and carried out with Soft-RoCE's plain calls, since its own get them wrong.
#pragma once

#include <infiniband/verbs.h>

namespace wrapper::extended {

// Puts them into a context's table.
void install(verbs_context& context);

// A parent domain must outlive the queues that were made with it.
void add_user(const void* queue, ibv_pd* pd);
void remove_user(const void* queue);
// False unless it is a parent domain.
bool dealloc_parent(ibv_pd* pd);

// For a request that comes through ibv_post_send.
void check_plain_post(ibv_qp* qp, const ibv_send_wr& request);

}  // namespace wrapper::extended
