// How a session comes by its next connection, and when it ends instead.
#include "transport/rc/resumable_ep.hpp"

#include "util/log.hpp"
#include "util/random.hpp"
#include "verbs/rc_path.hpp"

namespace lazyverbs::rc {

using namespace std::chrono_literals;

ResumableEp::ResumableEp(Iface& iface, Route& route)
    : RailEp(iface, route, known_paths_, {}),
      known_paths_(iface.rail_addresses()),
      server_(*iface.params().rails, *this),
      tick_(iface.params().executor, [this] { on_tick(); }) {
  Paths::Addresses remote{RailAddress::of(route.address)};
  // Any other peer knows us only by our own rail.
  const std::optional<NameHint> hint = events().hint_for(route);
  if (hint) remote[1] = RailAddress::of(hint->second_rail);
  known_paths_.set_remote(remote);
  may_use_rails_ = hint.has_value();
}

// No adapter may touch the user's buffers afterwards, and the lanes refer to all else.
ResumableEp::~ResumableEp() { lanes_.clear(); }

Paths::RailSet ResumableEp::rails_that_are_up() const {
  Paths::RailSet up = 0;
  for (size_t index = 0; index < iface().rail_count(); ++index)
    up |= iface().rail_count() == 1 || iface().rail(index).is_up() ? 1U << index : 0;
  return up;
}

void ResumableEp::on_attempt() {
  if (request_) {
    path_ = parse_handshake(request_->request_data()).value_or(Handshake()).path();
    Paths::Addresses remote = paths_.remote();
    if (remote[path_.remote].is_set == 0)
      remote[path_.remote] = RailAddress::of(request_->remote_address());
    paths_.set_remote(remote);
  } else if (may_use_rails_) {
    is_moving_ = is_moving_ && !paths_.has_failed(paths_.preferred());
    path_ =
        is_moving_ ? paths_.preferred() : paths_.choose(path_, rails_that_are_up(), Clock::now());
  } else {
    path_ = {};
  }
}

// A first attempt may find its peer's node starting all of its ranks.
std::optional<Clock::duration> ResumableEp::longest_attempt() const {
  if (cause_ != 0 || is_moving_) return kShortPatience;
  if (may_use_rails_ && paths_.count() > 1) return 2 * kShortPatience;
  return std::nullopt;
}

Clock::duration ResumableEp::retry_pause(unsigned retries) const {
  return cause_ != 0 || is_moving_ ? backoff(4ms, retries, 250ms) : Ep::retry_pause(retries);
}

// Failing costs such a session nothing, and the peer's Fin may have gone down with its link.
Clock::duration ResumableEp::patience_for_fin() const {
  return resumes_ ? std::min<Clock::duration>(2 * kShortPatience, Ep::patience_for_fin())
                  : Ep::patience_for_fin();
}

void ResumableEp::log_unanswered(int error) const {
  if (cause_ == 0 && (!is_of_path(error) || is_overdue())) Ep::log_unanswered(error);
}

// librdmacm itself rejects a request whose device it cannot open.
void ResumableEp::on_ended(int error, Bytes data) {
  const bool has_choice = cause_ != 0 || is_moving_;
  if (state_ == State::Connecting && has_choice && connection_->was_rejected_by_listener() &&
      !parse_handshake(data))
    return stop_connecting(-FI_EREMOTEIO);
  RailEp::on_ended(error, data);
}

void ResumableEp::stop_connecting(int error) {
  const bool is_peers_answer =
      error == -FI_ECONNREFUSED || error == -FI_EKEYREJECTED || error == -FI_ENOPROTOOPT;
  const bool has_untried_path = may_use_rails_ && retries_ + 1U < paths_.count();
  // Once the peer has been found, that error says that the two do not fit.
  const bool is_misfit = error == -FI_ENETUNREACH && connection_ && !connection_->is_unresolved();
  const bool may_pass = is_of_path(error) && !is_misfit;
  if (!is_peers_answer && !is_overdue() && (cause_ != 0 || may_pass || has_untried_path)) {
    paths_.note_failure(path_, Clock::now());
    error_ = error;
    return retry();
  }
  // The peer may hold the session, and not have noticed anything.
  if (cause_ != 0 && !is_peers_answer && !has_outstanding() && !events().has_work_with(route_)) {
    drop_attempt();
    wanted_ = false;
    return enter(State::Idle);
  }
  link_.is_final = true;
  Ep::stop_connecting(cause_ == 0 ? error : is_peers_answer ? cause_ : -FI_ETIMEDOUT);
}

bool ResumableEp::consider(QueueRef request, const Handshake& handshake) noexcept {
  const Path offered = handshake.path();
  const RailAddress& known = paths_.remote()[offered.remote];
  // Such a request only claims its sender's name.
  if (knows_rails_ && offered.remote != 0 && session_.is_with(handshake) &&
      known.ip != request->remote_address().as_ipv6())
    return iface().refuse(request, Refusal::WrongAddress), false;
  if ((handshake.flags & Handshake::kLane) != 0)
    return consider_lane(std::move(request), handshake);

  // Once we have a connection on the preferred path, a newer request says that it has failed. We
  // may be waiting for the peer with nothing in flight, and have no other way to find that out.
  const bool is_on_way_back =
      is_moving_ && state_ != State::Accepting && state_ != State::Connected;
  if (is_on_way_back && offered != paths_.preferred() && session_.is_with(handshake))
    return iface().refuse(request, Refusal::Crossed), false;
  // Our own attempt wins, but may be on a dead path. That of this request is not.
  if (wins_crossing() && offered != path_ && may_use_rails_ && paths_.exists(offered)) {
    iface().refuse(request, Refusal::Crossed);
    paths_.note_working(path_ = offered);
    return wait({}), false;
  }
  return Ep::consider(std::move(request), handshake);
}

void ResumableEp::on_port_down() noexcept {
  // With no other way, the adapter may yet outlast the outage.
  const Paths::RailSet up = rails_that_are_up();
  if (may_use_rails_ && (up >> paths_.choose(path_, up, Clock::now()).local & 1) != 0)
    leave_path(-FI_ENETDOWN);
}

void ResumableEp::on_qp_created(bool /*is_acceptor*/) {
  link_ = {};
  queue_.qp = qp_.get();
  queue_.has_peers_own_rail = path_.remote == 0;
  qp_->count_packets();
  qp_->let_flow(false);
}

void ResumableEp::on_handshake(const Handshake& peers) {
  peer_resumes_ = (peers.flags & Handshake::kResumes) != 0;
}

void ResumableEp::join_session(uint64_t id) {
  const bool is_same = id == session_.id();
  // Lanes must be drained before their transfers fail, and that takes its time.
  if ((is_same && peer_resumes_ != resumes_) || (!peer_resumes_ && path_ != Path()) ||
      (!is_same && striper_ && !striper_->is_idle())) {
    return abort(-FI_ECONNRESET);
  }
  if (!is_same) {
    stop_lanes();
    end_session(-FI_ECONNRESET);
  }
  may_use_rails_ = resumes_ = peer_resumes_;
  qp_->let_flow(!resumes_);
  Ep::join_session(id);
}

void ResumableEp::on_connected() {
  if (resumes_) return serve();
  LV_INFO(EP_CTRL,
          "%s resumes no session, so a failure of its connection ends in errors; set "
          "FI_LAZYVERBS_RESUME or FI_LAZYVERBS_RAILS on all ranks",
          route_.address.text().c_str());
  Ep::on_connected();
}

bool ResumableEp::on_hello(const SessionMsg& hello, Bytes rails) {
  Paths::Addresses remote{};
  if (std::exchange(link_.heard_hello, true) || rails.empty() || rails.size() > sizeof remote ||
      rails.size() % sizeof(RailAddress) != 0 || !queue_.log.skip_arrived(hello.value)) {
    return false;
  }
  qp_->let_flow(true);
  has_chores_ = true;
  if (std::exchange(knows_rails_, true)) return true;
  copy_bytes(remote.data(), rails.data(), rails.size());
  paths_.set_remote(remote);
  stripes_ = paths_.beside(paths_.preferred()).count != 0;
  return remote[0].is_set != 0 && remote[path_.remote].is_set != 0;
}

// Both sides have said Hello.
void ResumableEp::take_up_work() {
  report_move();
  const Path preferred = paths_.preferred();
  if (path_ != preferred && !is_moving_) paths_.note_failure(preferred, Clock::now());
  paths_.note_working(path_);
  if (striper_ && path_ != last_path_) striper_->forget_ordered_rate();
  last_path_ = path_;
  cause_ = 0;
  is_moving_ = false;
  striping_count_ = 0;
  for (Lane& lane : lanes_) {
    if (lane.path() == path_) lane.rest();
  }
  if (path_ != preferred || has_outstanding()) wake_within({});
  Ep::on_connected();
}

void ResumableEp::report_move() {
  const Path before = last_path_.value_or(paths_.preferred());
  const AddressText peer = route_.address.text();
  const AddressText to = address_on(path_.remote).host_text();
  const AddressText from = address_on(before.remote).host_text();
  if (path_ == before) {
    if (cause_ == 0 || !last_path_) return;
    LV_WARN(EP_CTRL,
            "traffic with %s resumes on %s, having lost its connection: %s; if that recurs, "
            "check the cables and switches",
            peer.c_str(), name_of_rail(path_.local), describe(cause_));
    params().rails->note_move(Rails::Event::Resumed, path_.local);
  } else if (path_ == paths_.preferred()) {
    LV_WARN(EP_CTRL, "traffic with %s fails back to %s and %s; no action is needed", peer.c_str(),
            name_of_rail(path_.local), to.c_str());
    params().rails->note_move(Rails::Event::FailedBack, path_.local);
  } else {
    LV_WARN(
        EP_CTRL,
        "traffic with %s fails over to %s and %s; check the cables and switches between %s and %s",
        peer.c_str(), name_of_rail(path_.local), to.c_str(), name_of_rail(before.local),
        from.c_str());
    params().rails->note_move(Rails::Event::FailedOver, path_.local);
  }
}

void ResumableEp::on_peer_closing() {
  link_.is_final = true;
  Ep::on_peer_closing();
}

// A peer that disconnects may be about to resume. One that has died is found by the next attempt,
// which its kernel refuses at once.
bool ResumableEp::survives() const {
  return has_lost_nothing() ||
         (resumes_ && !flags_.discarding && !link_.is_final && (flags_.used || cause_ != 0));
}

bool ResumableEp::drained() { return (survives() || stop_lanes()) && Ep::drained(); }

void ResumableEp::finish() {
  const bool is_intact = survives();
  // The last poll may have changed that.
  if (!is_intact && !stop_lanes()) return check_back_soon();
  if (resumes_ && qp_) rewind();
  if (!is_intact) {
    end_session(error_);
    striping_count_ = 0;
    lanes_.clear();
  } else if (resumes_ && flags_.used && !has_exchanged_fin()) {
    suspend();
  } else if (has_outstanding() || is_moving_ || cause_ != 0) {
    wanted_ = true;
  }
  link_ = {};
  end_connection(is_intact);
}

// All that belongs to the connection is forgotten, and what it has not confirmed is to go again.
void ResumableEp::rewind() {
  queue_.log.rewind(link_.confirmed.value_or(qp_->sends().retired()));
  is_replaying_ = has_backlog();
  progress_ = {};
  keys_.forget_questions();
  server_.clear();
  for (Lane& lane : lanes_) {
    if (lane.recovery() == Lane::Recovery::AwaitsFence)
      lane.set_recovery(Lane::Recovery::NeedsFence);
  }
}

void ResumableEp::suspend() {
  // For the attempt that was under way as the link came back.
  constexpr auto kGrace = kShortPatience + 1s;
  const Clock::time_point now = Clock::now();
  // A path that lets a Hello through, but never the first record, must not be tried for ever.
  const bool has_progressed = queue_.log.take_progress() || !was_behind_;
  if (cause_ == 0 && has_progressed) {
    const Clock::duration silence =
        error_ == -FI_ETIMEDOUT ? least_time_to_give_up(qp_->handle().pd()) : 0s;
    deadline_ = now + std::max<Clock::duration>(settings().connect_timeout - silence, 0s) + kGrace;
  }
  was_behind_ = has_backlog();
  if (cause_ == 0) {
    cause_ = error_;
    retries_ = 0;
  }
  // A disconnect has come by that path.
  if (error_ != -FI_ECONNRESET) paths_.note_failure(path_, now);
  is_moving_ = false;
  wanted_ = true;
  // To the base, this is now an attempt that has failed.
  flags_.used = false;
  set_status(Status::Connecting);
  events().on_paused(route_);
}

// The connection has been drained, and so have the lanes that had slices.
void ResumableEp::end_session(int error) {
  queue_.log.for_each_unposted([&](const Record& record) {
    const bool is_to_blame = link_.refused == nullptr || link_.refused == &record;
    const int own_error = is_to_blame ? std::exchange(link_.error, 0) : 0;
    const int status = own_error != 0 ? link_.device_status : IBV_WC_WR_FLUSH_ERR;
    if (striper_ && record.comp.context == striper_.get()) {
      if (own_error != 0) striper_->on_refused(nullptr, own_error, status);
    } else if (record.comp.tracked() ||
               (record.comp.flags != 0 && !record.has_arrived && !link_.was_abandoned)) {
      events().on_completion(route_, record.comp, own_error != 0 ? own_error : error, status);
    }
  });
  if (striper_) striper_->fail_all(error);
  queue_.log.clear();
  keys_.clear();
  received_ = 0;
  cause_ = 0;
  resumes_ = knows_rails_ = stripes_ = is_moving_ = was_behind_ = false;
  last_path_.reset();
}

}  // namespace lazyverbs::rc
