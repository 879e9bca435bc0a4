#include "util/log.hpp"

#include "util/version.hpp"

namespace lazyverbs {

fi_provider& provider() {
  static constinit fi_provider instance = {
      .version = FI_VERSION(kMajorVersion, kMinorVersion),
      .fi_version = FI_VERSION(FI_MAJOR_VERSION, FI_MINOR_VERSION),
      .context = {},
      .name = "lazyverbs",
      .getinfo = nullptr,
      .fabric = nullptr,
      .cleanup = nullptr};
  return instance;
}

}  // namespace lazyverbs
