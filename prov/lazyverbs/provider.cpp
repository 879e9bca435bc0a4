// The C entry point.
#include <rdma/providers/fi_prov.h>

#include <algorithm>

#include "api/info/getinfo.hpp"
#include "api/open.hpp"
#include "util/log.hpp"
#include "util/settings.hpp"

extern "C" __attribute__((visibility("default"))) fi_provider* fi_prov_ini() {
  using namespace lazyverbs;
  fi_provider& self = provider();
  // libfabric hides a provider from programs that ask for a later API than it states. Structures
  // have only grown, and we touch their tails by the program's version, so old headers are no bar.
  constexpr uint32_t kNewestKnownApi = FI_VERSION(2, 6);
  self.fi_version = std::max(self.fi_version, std::min(fi_version(), kNewestKnownApi));
  self.getinfo = get_info;
  self.fabric = open_fabric;
  // No cleanup: libfabric calls it only at exit, where waiting for our threads could hang. The
  // plugin is linked so that it stays mapped, for them and for the application's.
  define_settings();
  return &self;
}
