// How an RcChannel gives up its connection by agreement, and keeps its session for the next.
//
// Each side stops posting, waits until all that it has posted is complete, and then says Bye. Once
// a side has both said and heard it, nothing is on its way in either direction.
#include "base/log.hpp"
#include "base/settings.hpp"
#include "link/rc/rc_channel.hpp"

namespace lazyverbs::rc {

uint64_t RcChannel::last_use() noexcept {
  // Express sends leave no trace, so the next must take the general path.
  wire_->sends().close_fast_path();
  return wire_->last_use();
}

bool RcChannel::is_busy() noexcept { return station_.environment().events.has_work_with(route_); }

void RcChannel::vacate() noexcept {
  if (phase_ == Phase::Open) return start_parting();
  wait({});
}

bool RcChannel::on_signal(Bytes signal) {
  // The connector's first packet, which only opens the connection.
  if (signal.empty()) return true;
  const Signal kind = signal.size() == 1 ? static_cast<Signal>(signal[0]) : Signal();
  if (kind == Signal::Closed) fail(-FI_ECONNRESET);
  if (kind == Signal::Closed || kind == Signal::Nothing) return true;
  if (kind != Signal::Bye || std::exchange(heard_bye_, true)) return false;
  timer_.arm({});
  return true;
}

void RcChannel::start_parting() {
  phase_ = Phase::Parting;
  phase_started_ = Clock::now();
  station_.admission().note(*this, Admission::Standing::Leaving);
  // Work may come in from here on, and is then done on the next connection.
  wanted_ = false;
  set_status(Status::Connecting);
  station_.environment().events.on_paused(route_);
  timer_.arm({});
}

void RcChannel::continue_parting() {
  station_.environment().events.catch_up();
  if (phase_ != Phase::Parting) return;
  SendQueue& sends = wire_->sends();
  if (!said_bye_ && (sends.idle() || posted(sends.flush(parting_mark_)))) {
    said_bye_ = send_signal(Signal::Bye);
  } else if (said_bye_ && sends.idle()) {
    // This wakes a peer whose application does not poll.
    connection_->disconnect();
    if (heard_bye_) return fail(-FI_ECONNRESET);
  }
  if (phase_ != Phase::Parting) return;
  if (Clock::now() - phase_started_ > settings().connect_timeout) return fail(-FI_ETIMEDOUT);
  check_back_soon();
}

void RcChannel::park() {
  phase_ = Phase::Parked;
  phase_started_ = Clock::now();
  if (wanted_) resume();
}

void RcChannel::resume() {
  deadline_ = Clock::now() + settings().connect_timeout;
  error_ = 0;
  wait({});
}

void RcChannel::want() {
  if (!std::exchange(wanted_, true) && phase_ == Phase::Parked) resume();
}

bool RcChannel::is_dormant() const {
  return phase_ == Phase::Parked && Clock::now() - phase_started_ > settings().connect_timeout;
}

// What the two sides knew of each other holds only if both have kept the same session.
void RcChannel::join_session(uint64_t session) {
  const uint64_t before = std::exchange(session_, session);
  if (before == 0 || before == session) return;
  LV_INFO(EP_CTRL, "%s has restarted since our last connection", route_.address.text().c_str());
  station_.environment().events.on_restarted(route_);
}

}  // namespace lazyverbs::rc
