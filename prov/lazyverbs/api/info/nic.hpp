#pragma once

#include <rdma/fabric.h>

#include "util/immovable.hpp"
#include "verbs/inventory.hpp"

namespace lazyverbs {

// A port as a fid_nic, for fi_dupinfo to copy. It points into the port.
class NicView : Immovable {
 public:
  explicit NicView(const Port& port);
  fid_nic* get() { return &nic_; }

 private:
  fi_device_attr device_{};
  fi_bus_attr bus_{};
  fi_link_attr link_{};
  fid_nic nic_{};
};

}  // namespace lazyverbs
