// How far adapters are from the processors that this process may run on.
#pragma once

#include <sched.h>

#include <map>
#include <string>

namespace lazyverbs {

class Locality {
 public:
  // Of the calling thread, on this machine.
  Locality();
  // `nodes` is laid out as /sys/devices/system/node.
  Locality(const cpu_set_t& processors, const std::string& nodes);

  // The sum of the firmware's distances from each of the processors to that NUMA node. A node that
  // is not known is the farthest.
  unsigned long distance_to(int node) const;

 private:
  std::map<int, unsigned long> distances_;
};

}  // namespace lazyverbs
