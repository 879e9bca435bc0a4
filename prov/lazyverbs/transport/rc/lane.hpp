#pragma once

#include "transport/rc/rail_ep.hpp"
#include "transport/rc/slice_queue.hpp"

namespace lazyverbs::rc {

// A further connection of a session, on one path. It carries slices of large transfers, and the
// probes by which a path that has failed proves itself. Either side may make it, and both use it.
class Lane final : Route, IfaceEvents, Immovable {
 public:
  class Owner {
   public:
    // The oldest of its slices.
    virtual void on_slice(Lane& lane) noexcept = 0;
    // The peer's adapter has refused that slice, which is the end of the session.
    virtual void on_slice_refused(Lane& lane, int error, int device_status) noexcept = 0;
    // It can take slices, or has lost its connection.
    virtual void on_lane_changed() noexcept = 0;
    // A path that carried slices has died, or one has proved itself.
    virtual void on_lane_moved(Lane& lane, bool has_returned) noexcept = 0;

   protected:
    ~Owner() = default;
  };

  Lane(Iface& iface, const Address& peer, Paths& paths, Path path, Owner& owner);
  // Its Ep refers to all else here.
  ~Lane() { ep.reset(); }

  Path path() const { return path_; }
  bool is_usable() const;
  // Keep calling it while the lane is wanted, at the latest after the time that it gives. It
  // connects and probes.
  Clock::duration tend();
  // As Ep::consider(). It may throw.
  bool consider(QueueRef request, const Handshake& handshake);
  // Gives up its queue pair by agreement.
  void rest();
  // Its adapter takes nothing more from the peer once this returns.
  void stop();
  bool is_stopped() const { return !ep; }

  // False if there is no room.
  bool post(bool is_write, ibv_sge local, RemoteMemory remote);
  SliceQueue& slices() { return slices_; }

  // What it had been given when its connection was lost must go another way. Before that, the peer
  // must have stopped its own end, or a write that the network has held could land after the last.
  enum class Recovery : uint8_t { None, NeedsFence, AwaitsFence, Fenced };
  Recovery recovery() const { return recovery_; }
  void set_recovery(Recovery recovery) { recovery_ = recovery; }

 private:
  class Connection;

  Connection& connection() const;
  bool is_ready() const { return ep && ep->status() == Ep::Status::Ready; }
  void make_connection();

  void on_ready(Route& /*route*/) noexcept override;
  void on_completion(Route& route, Completion comp, int error, int device_status) noexcept override;
  void on_lost(Route& route, int error) noexcept override;
  void on_packet(Route& route, Bytes packet) noexcept override;
  bool has_work_with(Route& /*route*/) const noexcept override { return !slices_.empty(); }
  void drain() noexcept override { iface_.params().events.drain(); }
  // Nothing of these concerns a connection without packets.
  Route& route_to(const Address& /*address*/) override { return *this; }
  void on_iface_opened() noexcept override {}
  void on_paused(Route& /*route*/) noexcept override {}
  void on_restarted(Route& /*route*/) noexcept override {}
  void on_progress(Route& /*route*/) noexcept override {}
  void on_copied(Route& /*route*/, Bytes /*bytes*/) noexcept override {}
  bool on_write(RemoteMemory /*to*/, Bytes /*bytes*/) noexcept override { return false; }
  bool has_exposed(Route& /*route*/, AddressRange /*range*/) const noexcept override {
    return false;
  }
  void on_unreachable(Route& /*route*/, TransportId /*transport*/,
                      int /*error*/) noexcept override {}

  Iface& iface_;
  Paths& paths_;
  const Path path_;
  Owner& owner_;
  SliceQueue slices_;
  Recovery recovery_ = Recovery::None;
  // On this connection.
  bool has_carried_ = false;
  bool is_probing_ = false;
  unsigned probes_ = 0;
  // Connections and attempts that were lost in a row.
  unsigned losses_ = 0;
  // Of the next attempt or probe.
  Clock::time_point due_;
};

}  // namespace lazyverbs::rc
