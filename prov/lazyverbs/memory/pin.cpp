#include "memory/pin.hpp"

#include "base/log.hpp"

namespace lazyverbs {
namespace {

unsigned access_for(PinFor purpose, const Port& port) {
  switch (purpose) {
    case PinFor::Sending:
      return 0;
    case PinFor::Receiving:
      return read_target_access(port);
    case PinFor::RemoteReading:
      return IBV_ACCESS_REMOTE_READ;
  }
  return 0;
}

}  // namespace

Result<Pin> Pin::create(const PdRef& pd, Bytes range, PinFor purpose) {
  auto registration =
      register_memory(pd, range.data(), range.size(), access_for(purpose, pd.port()));
  if (!registration) {
    FI_WARN_SPARSE(&provider(), FI_LOG_MR,
                   "%s cannot register %zu bytes (%s), so they are copied; for full speed raise "
                   "ulimit -l or lower FI_LAZYVERBS_RNDV_CHUNK\n",
                   pd.context().name(), range.size(), describe(registration.error()));
    return registration.failure();
  }
  Pin pin;
  pin.registration_ = registration.take();
  return pin;
}

}  // namespace lazyverbs
