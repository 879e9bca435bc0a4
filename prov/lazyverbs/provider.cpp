// The C entry point.
#include <rdma/providers/fi_prov.h>

#include "base/log.hpp"
#include "base/settings.hpp"
#include "fabric/info/getinfo.hpp"
#include "fabric/open.hpp"
#include "fabric/runtime.hpp"

extern "C" __attribute__((visibility("default"))) fi_provider* fi_prov_ini() {
  using namespace lazyverbs;
  fi_provider& self = provider();
  self.getinfo = get_info;
  self.fabric = open_fabric;
  self.cleanup = Runtime::halt;
  define_settings();
  return &self;
}
