#include "transport/rc/rail_ep.hpp"

namespace lazyverbs::rc {

Address RailEp::address_on(size_t remote_rail) const {
  if (remote_rail == 0) return route_.address;
  return Address::from_ipv6(paths_.remote()[remote_rail].ip).with_port(route_.address.port());
}

bool RailEp::is_of_path(int error) {
  return error == -FI_ETIMEDOUT || error == -FI_ENETDOWN || error == -FI_ENETUNREACH ||
         error == -FI_EHOSTUNREACH || error == -FI_EADDRNOTAVAIL || error == -FI_ENODEV;
}

bool RailEp::is_of_path(ibv_wc_status status) {
  return status == IBV_WC_WR_FLUSH_ERR || status == IBV_WC_RETRY_EXC_ERR ||
         status == IBV_WC_RESP_TIMEOUT_ERR || status == IBV_WC_FATAL_ERR;
}

void RailEp::on_timer() {
  const std::optional<Clock::duration> longest = longest_attempt();
  if (state_ != State::Connecting || !longest || flags_.used) return Ep::on_timer();
  if (time_in_state() < *longest) return timer_.arm(*longest - time_in_state());
  stop_connecting(-FI_ETIMEDOUT);
}

void RailEp::on_ended(int error, Bytes data) {
  const std::optional<Handshake> answer = parse_handshake(data);
  if (state_ == State::Connecting &&
      (answer ? answer->refusal == Refusal::NoResources : is_of_path(error)))
    paths_.note_failure(path_, Clock::now());
  Ep::on_ended(error, data);
}

// Such attempts must not hold up those to peers that are well.
bool RailEp::seems_unreachable() const noexcept {
  return paths_.has_failed(path_) || Ep::seems_unreachable();
}

void RailEp::leave_path(int error) {
  if (state_ == State::Connecting) return stop_connecting(error);
  if (state_ == State::Accepting || state_ == State::Connected || state_ == State::Disconnecting)
    fail(error);
}

}  // namespace lazyverbs::rc
