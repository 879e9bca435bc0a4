#include "transport/rc/lane.hpp"

#include "util/log.hpp"
#include "util/random.hpp"

namespace lazyverbs::rc {

using namespace std::chrono_literals;

class Lane::Connection final : public RailEp {
 public:
  explicit Connection(Lane& lane)
      : RailEp(lane.iface_, lane, lane.paths_, lane.path_), lane_(lane) {}

  bool transfer(bool is_write, ibv_sge local, RemoteMemory remote, Completion comp) {
    return state_ == State::Connected && posted(qp_->transfer(is_write, local, remote, comp));
  }
  void rest() {
    if (state_ == State::Connected) start_disconnect();
  }
  void on_port_down() noexcept override { leave_path(-FI_ENETDOWN); }
  using RailEp::is_of_path;

 private:
  IfaceEvents& events() const override { return lane_; }
  uint8_t handshake_flags() const override { return Handshake::kResumes | Handshake::kLane; }
  // The fast path would take its packets to the worker.
  void on_qp_created(bool /*is_acceptor*/) override { qp_->let_flow(false); }
  // A dead path is tried for as long as it stays dead.
  void log_unanswered(int /*error*/) const override {}

  Lane& lane_;
};

Lane::Lane(Iface& iface, const Address& peer, Paths& paths, Path path, Owner& owner)
    : Route{peer, nullptr}, iface_(iface), paths_(paths), path_(path), owner_(owner) {}

Lane::Connection& Lane::connection() const { return static_cast<Connection&>(*ep); }

void Lane::make_connection() { ep = std::make_unique<Connection>(*this); }

bool Lane::is_usable() const {
  return is_ready() && recovery_ == Recovery::None && !paths_.has_failed(path_);
}

Clock::duration Lane::tend() {
  constexpr auto kTimeBetweenProbes = 200ms;
  const Clock::time_point now = Clock::now();
  if (is_usable()) return Clock::duration::max();
  if (now < due_) return due_ - now;
  due_ = now + kTimeBetweenProbes;
  if (recovery_ != Recovery::None || !iface_.rail(path_.local).is_up()) return kTimeBetweenProbes;
  if (is_ready()) {
    is_probing_ = is_probing_ || ep->put({}, nullptr, {}, {nullptr, Completion::kTracked});
  } else if (ep) {
    ep->connect();
  } else if (without_exceptions([this] { return make_connection(), 0; }) == 0) {
    connection().start_connect();
  }
  return kTimeBetweenProbes;
}

bool Lane::consider(QueueRef request, const Handshake& handshake) {
  if (!ep) make_connection();
  return connection().consider(std::move(request), handshake);
}

void Lane::rest() {
  if (ep) connection().rest();
}

void Lane::stop() {
  if (ep) ep->abort(-FI_ECONNRESET);
}

bool Lane::post(bool is_write, ibv_sge local, RemoteMemory remote) {
  const bool has_gone =
      connection().transfer(is_write, local, remote, {this, Completion::kTracked});
  has_carried_ = has_carried_ || has_gone;
  return has_gone;
}

void Lane::on_ready(Route& /*route*/) noexcept {
  due_ = {};
  owner_.on_lane_changed();
}

void Lane::on_completion(Route& /*route*/, Completion comp, int error, int device_status) noexcept {
  const bool is_slice = comp.context != nullptr;
  if (error != 0) {
    if (is_slice && device_status != 0 &&
        !Connection::is_of_path(static_cast<ibv_wc_status>(device_status)))
      owner_.on_slice_refused(*this, error, device_status);
    return;
  }
  losses_ = 0;
  if (is_slice) return owner_.on_slice(*this);
  is_probing_ = false;
  if (!paths_.has_failed(path_) || ++probes_ < paths_.probes_needed(path_)) return;
  probes_ = 0;
  paths_.note_working(path_);
  owner_.on_lane_moved(*this, true);
  owner_.on_lane_changed();
}

void Lane::on_lost(Route& /*route*/, int error) noexcept {
  const Clock::time_point now = Clock::now();
  // A peer that ends it may only be closing.
  if (error != -FI_ECONNRESET && has_carried_ && !paths_.has_failed(path_))
    owner_.on_lane_moved(*this, false);
  if (error != -FI_ECONNRESET || !slices_.empty()) paths_.note_failure(path_, now);
  if (!slices_.empty() && recovery_ == Recovery::None) recovery_ = Recovery::NeedsFence;
  slices_.forget_rate();
  has_carried_ = is_probing_ = false;
  probes_ = 0;
  due_ = now + backoff(250ms, losses_++, 4s);
  owner_.on_lane_changed();
}

void Lane::on_packet(Route& /*route*/, Bytes /*packet*/) noexcept {
  LV_WARN(EP_DATA, "%s sent a malformed packet on a further rail; run one release on all nodes",
          address.text().c_str());
  ep->abort(-FI_EIO);
}

}  // namespace lazyverbs::rc
