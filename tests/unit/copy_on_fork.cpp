// libibverbs asks the kernel's RDMA subsystem for this, and the unit tests must run without one.
#include <infiniband/verbs.h>

ibv_fork_status ibv_is_fork_initialized() { return IBV_FORK_UNNEEDED; }
