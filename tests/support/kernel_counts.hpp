// What this process holds, according to the kernel.
#pragma once

#include <cstddef>
#include <set>
#include <string>

#include "support/check.hpp"

namespace support {

// Open descriptors on /dev/infiniband/uverbs*: one for each device context.
size_t open_contexts();

size_t pinned_bytes();

struct Resources {
  size_t pds = 0;
  size_t pds_with_qps = 0;  // Leaves out the one that librdmacm keeps for itself.
  size_t qps = 0;
  size_t cqs = 0;
  size_t srqs = 0;
  size_t regions = 0;
  size_t cm_ids = 0;

  // Of the shared-memory transport. Each end of a connection has a segment and a socket.
  size_t segments = 0;
  size_t sockets = 0;
  size_t listeners = 0;
  size_t shared_mappings = 0;

  // Checks that there are so many ends of connections on the link under test, and none on the
  // other.
  void expect_connections(size_t ends, Where where = Where::current()) const;
  void expect_none(Where where = Where::current()) const;
};

// Counts by procfs and `rdma resource show`. The kernel credits an object to the thread that made
// it, and to nobody once that has ended. So this remembers our contexts: take a first count while
// the threads live, and a later one finds what they leaked.
class ResourceCounter {
 public:
  Resources count();

 private:
  std::set<std::string> our_contexts_;
};

}  // namespace support
