#include "transport/wireup.hpp"

#include "util/settings.hpp"

namespace lazyverbs {

bool speaks_our_version(const Address& peer, unsigned version) {
  if (version == kWireVersion) return true;
  LV_WARN(EP_CTRL, "%s speaks wire protocol %u and we speak %u; run one release on all nodes",
          peer.text().c_str(), version, kWireVersion);
  return false;
}

WireupEp::WireupEp(TransportId transport, Iface& iface, Route& route)
    : Ep(transport, Status::Connecting),
      iface_(iface),
      route_(route),
      timer_(iface.params().executor, [this] { on_timer(); }) {
  renew_deadline();
}

void WireupEp::renew_deadline() { deadline_ = Clock::now() + settings().connect_timeout; }

void WireupEp::wait(Clock::duration pause) {
  drop_attempt();
  state_ = State::Waiting;
  timer_.arm(std::min(pause, deadline_ - Clock::now()));
}

void WireupEp::retry() {
  constexpr unsigned kMostCounted = 100;
  wait(retry_pause(retries_));
  if (retries_ < kMostCounted) ++retries_;
}

void WireupEp::on_refused(unsigned version, Refusal refusal, int error) {
  // The winner's request is already on its way; this only covers its failing.
  constexpr std::chrono::seconds kWaitForWinner{2};

  error_ = refusal == Refusal::NoResources ? -FI_EREMOTEIO : error;
  if (!speaks_our_version(route_.address, version)) return stop_connecting(-FI_ENOPROTOOPT);
  switch (refusal) {
    case Refusal::Crossed:
    case Refusal::Busy:
      renew_deadline();
      return refusal == Refusal::Busy ? retry() : wait(kWaitForWinner);
    case Refusal::Stale:
    case Refusal::NoResources:
      return retry();
    case Refusal::NoContext:
      error_ = -FI_ETIMEDOUT;
      // The last attempt may end without an answer, so this does not wait for the deadline.
      if (deadline_ - Clock::now() < settings().connect_timeout * 2 / 3) {
        LV_WARN_SPARSE(EP_CTRL, "%s has still not enabled its context %u; call fi_enable on that",
                       route_.address.with_context(0).text().c_str(), route_.address.context());
      }
      return is_overdue() ? stop_connecting(error_) : retry();
    case Refusal::WrongAdapter:
      log_wrong_adapter(route_.address);
      return stop_connecting(-FI_ENETUNREACH);
    case Refusal::WrongKey:
      AuthKey::log_mismatch(route_.address);
      return stop_connecting(-FI_EKEYREJECTED);
    default:
      return error == -FI_ECONNABORTED || error == -FI_ETIMEDOUT ? retry() : stop_connecting(error);
  }
}

void WireupEp::become_ready() {
  state_ = State::Connected;
  retries_ = 0;
  set_status(Status::Ready);
  events().on_ready(route_);
}

}  // namespace lazyverbs
