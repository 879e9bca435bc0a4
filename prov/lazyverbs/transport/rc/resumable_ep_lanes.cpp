// A session's further lanes. They are made for the first large transfer, and to find out when the
// preferred path works again.
#include "transport/rc/resumable_ep.hpp"
#include "util/log.hpp"

namespace lazyverbs::rc {

bool ResumableEp::get_exposed(MutableBytes into, const MemHandle* memh, RemoteMemory from,
                              Completion comp) {
  if (!stripes_) return get(into, memh, from, comp);
  return add_striped(
      false, {from, into.data(), into.size(), memh != nullptr ? memh->registration() : nullptr},
      comp);
}

bool ResumableEp::stripe(bool is_write, MutableBytes local, const MemHandle& memh,
                         RemoteMemory remote, Completion comp) {
  return add_striped(is_write, {remote, local.data(), local.size(), memh.registration()}, comp);
}

bool ResumableEp::add_striped(bool is_write, const Access& access, Completion comp) {
  Striper::Owner& owner = *this;
  if (!striper_) striper_ = std::make_unique<Striper>(*params().rails, owner);
  if (state_ != State::Connected || !striper_->add(is_write, access, comp)) return false;
  striper_->schedule();
  note_chores(kLongestPause);
  const std::span<Lane* const> lanes = lanes_for_striping();
  if (striper_->wants_lanes() && Clock::now() >= lanes_due_ &&
      (lanes.empty() || !std::ranges::all_of(lanes, &Lane::is_usable)))
    wake_within({});
  if (striper_->wants_lanes()) striped_at_ = Clock::now();
  return true;
}

bool ResumableEp::post_ordered(bool is_write, const Access& access) {
  return add_access(is_write ? ReplayLog::Kind::Put : ReplayLog::Kind::Get, access,
                    {striper_.get(), Completion::kTracked});
}

void ResumableEp::report(Completion comp, int error, int device_status) {
  events().on_completion(route_, comp, error, device_status);
  events().on_progress(route_);
}

Lane& ResumableEp::lane_on(Path path) {
  const auto found = std::ranges::find(lanes_, path, &Lane::path);
  Lane::Owner& owner = *this;
  return found != lanes_.end() ? *found
                               : lanes_.emplace_back(iface(), route_.address, paths_, path, owner);
}

bool ResumableEp::consider_lane(QueueRef request, const Handshake& handshake) noexcept try {
  if (!knows_rails_ || !session_.is_with(handshake) || (state_ == State::Draining && !survives()))
    return iface().refuse(request, Refusal::Stale), false;
  return lane_on(handshake.path()).consider(std::move(request), handshake);
} catch (const std::bad_alloc&) {
  return false;
}

// Gives the time until it wants to be called again.
Clock::duration ResumableEp::tend_lanes() try {
  using namespace std::chrono_literals;
  // So a program that stripes only now and then still finds a rail that has come back.
  constexpr auto kTimeWanted = 30s;
  if (status() != Status::Ready || !knows_rails_) return Clock::duration::max();
  const Clock::time_point now = Clock::now();
  Clock::duration next = Clock::duration::max();
  if (striped_at_ && (striper_->wants_lanes() || now - *striped_at_ < kTimeWanted)) {
    const Paths::Disjoint beside = paths_.beside(path_);
    for (; striping_count_ < beside.count; ++striping_count_)
      striping_[striping_count_] = &lane_on(beside.paths[striping_count_]);
    for (Lane* lane : lanes_for_striping()) next = std::min(next, lane->tend());
    lanes_due_ = now + std::min<Clock::duration>(next, 200ms);
  }
  return std::min(next, tend_way_back());
} catch (const std::bad_alloc&) {
  return std::chrono::seconds(1);
}

// By agreement, nothing is repeated.
Clock::duration ResumableEp::tend_way_back() {
  if (!leads() || path_ == paths_.preferred()) return Clock::duration::max();
  Lane& lane = lane_on(paths_.preferred());
  if (!lane.is_usable()) return lane.tend();
  is_moving_ = true;
  start_disconnect();
  return Clock::duration::max();
}

bool ResumableEp::recover_lanes() {
  using enum Lane::Recovery;
  bool has_recovered = true;
  for (Lane& lane : lanes_) {
    if (lane.recovery() == NeedsFence && send_msg({.type = SessionMsg::Type::Fence,
                                                   .rail = lane.path().remote,
                                                   .askers_rail = lane.path().local},
                                                  {})) {
      lane.set_recovery(AwaitsFence);
    }
    if (lane.recovery() == Fenced && striper_->take_over(lane)) lane.set_recovery(None);
    has_recovered = has_recovered && lane.recovery() == None;
  }
  return has_recovered;
}

bool ResumableEp::on_fence(const SessionMsg& msg) {
  const bool is_answer = msg.type == SessionMsg::Type::Fenced;
  const Path path = is_answer ? Path{msg.askers_rail, msg.rail} : Path{msg.rail, msg.askers_rail};
  const auto lane = std::ranges::find(lanes_, path, &Lane::path);
  if (!is_answer) {
    if (lane != lanes_.end()) lane->stop();
    return server_.queue(
        {.type = SessionMsg::Type::Fenced, .rail = msg.rail, .askers_rail = msg.askers_rail});
  }
  if (lane == lanes_.end() || lane->recovery() != Lane::Recovery::AwaitsFence) return false;
  lane->set_recovery(Lane::Recovery::Fenced);
  return true;
}

bool ResumableEp::stop_lanes() {
  for (Lane& lane : lanes_) lane.stop();
  return std::ranges::all_of(lanes_, &Lane::is_stopped);
}

void ResumableEp::on_slice(Lane& lane) noexcept {
  striper_->on_done(&lane, lane.path().local);
  striper_->schedule();
}

void ResumableEp::on_slice_refused(Lane& lane, int error, int device_status) noexcept {
  striper_->on_refused(&lane, error, device_status);
  abort(-FI_ECONNABORTED);
}

void ResumableEp::on_lane_changed() noexcept {
  has_chores_ = true;
  wake_within({});
}

void ResumableEp::on_lane_moved(Lane& lane, bool has_returned) noexcept {
  // The session's own move says all about that path.
  const Path path = lane.path();
  if (std::ranges::count(lanes_for_striping(), &lane) == 0 ||
      (has_returned && path == paths_.preferred()))
    return;
  const AddressText peer = route_.address.text();
  const AddressText far_end = address_on(path.remote).host_text();
  if (has_returned) {
    LV_WARN(EP_CTRL,
            "transfers with %s fail back to %s and %s, beside the other rails; no action is needed",
            peer.c_str(), name_of_rail(path.local), far_end.c_str());
    params().rails->note_move(Rails::Event::FailedBack, path.local);
  } else {
    LV_WARN(EP_CTRL,
            "transfers with %s fail over to the other rails; check the cables and switches between "
            "%s and %s",
            peer.c_str(), name_of_rail(path.local), far_end.c_str());
    params().rails->note_move(Rails::Event::FailedOver, path_.local);
  }
}

}  // namespace lazyverbs::rc
