#include "rdm/tx_reporter.hpp"

#include "util/log.hpp"
#include "util/settings.hpp"

namespace lazyverbs {
namespace {

Remedy remedy_for(int error) {
  switch (error) {
    case -FI_ECONNREFUSED:
      return Remedy::of(
          "check that the address is current, and that the peer can open its device or is this "
          "user's");
    case -FI_ECONNRESET:
      return Remedy::of("the peer closed its endpoint or ended, so see its log");
    case -FI_ETIMEDOUT:
    case -FI_EHOSTUNREACH:
    case -FI_ENETUNREACH:
      return Remedy::of(
          "check that its node is up and routed, or raise FI_LAZYVERBS_CONNECT_TIMEOUT from %g s",
          settings().connect_seconds());
    case -FI_EACCES:
      return Remedy::of("check the key, the range and the region's access");
    case -FI_EKEYREJECTED:
      return Remedy::of("give both endpoints the same auth_key");
    case -FI_EMFILE:
    case -EFBIG:
      return remedy_for_resource(error);
    case -FI_EREMOTEIO:
      return Remedy::of("see the peer's log");
    default:
      return Remedy::of("see the lines above; the next operation connects afresh");
  }
}

}  // namespace

void TxReporter::fail(Peer& peer, Completion comp, int error, int device_status) const {
  if (error != -FI_ECANCELED && !peer.failure_logged) {
    peer.failure_logged = true;
    LV_WARN(EP_DATA, "an operation to %s failed: %s; %s", peer.address.text().c_str(),
            describe(error), remedy_for(error).c_str());
  }
  bindings_.transmit_failed(comp.context, comp.unmarked_flags(), error, device_status);
}

void TxReporter::abort_for_memory(Peer& peer) const noexcept {
  LV_WARN(EP_DATA,
          "no memory to serve %s, whose latest messages may be lost; post receives earlier",
          peer.address.text().c_str());
  bindings_.receive_failed(
      {.entry = {nullptr, FI_RECV, 0, nullptr, 0, 0}, .error = -FI_ENOMEM, .source = peer.index()});
  peer.ep->abort(-FI_ENOMEM);
}

}  // namespace lazyverbs
