// A cluster that is short of time or room while connections are made. control.hpp turns it on.
#pragma once

#include <infiniband/verbs.h>

namespace wrapper {

int backlog_for(int wanted);
// These set errno if they give true.
bool step_times_out(const void* caller);
bool transition_times_out(const ibv_qp* qp, ibv_qp_state state, const void* caller);

}  // namespace wrapper
