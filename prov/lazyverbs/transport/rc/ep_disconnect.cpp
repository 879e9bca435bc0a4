// How an Ep gives up its connection by agreement, and keeps its session for the next.
//
// Each side stops posting, waits until all that it has posted is complete, and then says Fin. Once
// a side has both said and heard it, nothing is on its way in either direction.
#include "transport/rc/ep.hpp"
#include "util/log.hpp"
#include "util/settings.hpp"

namespace lazyverbs::rc {

uint64_t Ep::last_use() noexcept {
  // Short sends leave no trace, so the next must take the general path.
  qp_->sends().close_fast_path();
  return qp_->last_use();
}

bool Ep::is_busy() noexcept { return station_.params().events.has_work_with(route_); }

void Ep::evict() noexcept {
  if (phase_ == Phase::Open) return start_disconnect();
  wait({});
}

bool Ep::on_signal(Bytes signal) {
  // The connector's first packet, which only opens the connection.
  if (signal.empty()) return true;
  const Signal kind = signal.size() == 1 ? static_cast<Signal>(signal[0]) : Signal();
  if (kind == Signal::Closed) fail(-FI_ECONNRESET);
  if (kind == Signal::Closed || kind == Signal::Nothing) return true;
  if (kind != Signal::Fin || std::exchange(heard_fin_, true)) return false;
  timer_.arm({});
  return true;
}

void Ep::start_disconnect() {
  phase_ = Phase::Disconnecting;
  phase_started_ = Clock::now();
  station_.conn_cache().note(*this, ConnCache::State::Closing);
  // Work may come in from here on, and is then done on the next connection.
  wanted_ = false;
  set_status(Status::Connecting);
  station_.params().events.on_paused(route_);
  timer_.arm({});
}

void Ep::continue_disconnect() {
  station_.params().events.drain();
  if (phase_ != Phase::Disconnecting) return;
  SendQueue& sends = qp_->sends();
  if (!said_fin_ && (sends.idle() || posted(sends.flush(fin_mark_)))) {
    said_fin_ = send_signal(Signal::Fin);
  } else if (said_fin_ && sends.idle()) {
    // This wakes a peer whose application does not poll.
    connection_->disconnect();
    if (heard_fin_) return fail(-FI_ECONNRESET);
  }
  if (phase_ != Phase::Disconnecting) return;
  if (Clock::now() - phase_started_ > settings().connect_timeout) return fail(-FI_ETIMEDOUT);
  check_back_soon();
}

void Ep::go_idle() {
  phase_ = Phase::Idle;
  phase_started_ = Clock::now();
  if (wanted_) resume();
}

void Ep::resume() {
  deadline_ = Clock::now() + settings().connect_timeout;
  error_ = 0;
  wait({});
}

void Ep::connect() {
  if (!std::exchange(wanted_, true) && phase_ == Phase::Idle) resume();
}

bool Ep::is_long_idle() const {
  return phase_ == Phase::Idle && Clock::now() - phase_started_ > settings().connect_timeout;
}

// What the two sides knew of each other holds only if both have kept the same session.
void Ep::join_session(uint64_t session) {
  const uint64_t before = std::exchange(session_, session);
  if (before == 0 || before == session) return;
  LV_INFO(EP_CTRL, "%s has restarted since our last connection", route_.address.text().c_str());
  station_.params().events.on_restarted(route_);
}

}  // namespace lazyverbs::rc
