// One transport's resources for one RDM endpoint, and what they tell the protocol above.
#pragma once

#include <rdma/fi_ext_lazyverbs.h>

#include "cm/auth_key.hpp"
#include "cm/connector.hpp"
#include "cq/reporter.hpp"
#include "mr/mr_cache_view.hpp"
#include "mr/mr_map_view.hpp"
#include "transport/ep.hpp"
#include "util/liveness_word.hpp"
#include "util/name_hint.hpp"
#include "verbs/buffer_pool.hpp"
#include "verbs/rails.hpp"

namespace lazyverbs {

// A transport's user. It is called under the worker's lock, from a poll or from the async thread.
class IfaceEvents {
 public:
  virtual Route& route_to(const Address& address) = 0;
  // What the peer's name said beside its address.
  virtual std::optional<NameHint> hint_for(const Route& /*route*/) const noexcept { return {}; }
  // From now on, that Iface must be polled.
  virtual void on_iface_opened() noexcept = 0;
  virtual void on_ready(Route& route) noexcept = 0;
  // The Ep takes nothing new until on_ready, which needs connect(). Nothing is lost.
  virtual void on_paused(Route& route) noexcept = 0;
  // Comes before that on_ready, if the peer no longer knows what went before the pause.
  virtual void on_restarted(Route& route) noexcept = 0;
  virtual bool has_work_with(Route& route) const noexcept = 0;
  // Once for each notify_on_progress(), before the poll ends.
  virtual void on_progress(Route& route) noexcept = 0;
  virtual void on_packet(Route& route, Bytes packet) noexcept = 0;
  virtual void on_copied(Route& route, Bytes bytes) noexcept = 0;
  // A write that names its target as the application did. False if it is refused.
  virtual bool on_write(RemoteMemory to, Bytes bytes) noexcept = 0;
  // Whether the peer has been told that it may read these bytes with get_exposed().
  virtual bool has_exposed(Route& route, AddressRange range) const noexcept = 0;
  virtual void on_completion(Route& route, Completion comp, int error,
                             int device_status) noexcept = 0;
  // Comes after the Ep's last packet and completion. The route then has no Ep, or one that is
  // connecting afresh.
  virtual void on_lost(Route& route, int error) noexcept = 0;
  // In place of that: this transport cannot reach the peer and has sent nothing, so try the next.
  virtual void on_unreachable(Route& route, TransportId transport, int error) noexcept = 0;
  // Polls until all that has happened so far is handled.
  virtual void drain() noexcept = 0;

 protected:
  ~IfaceEvents() = default;
};

// What an endpoint's transports are built on. All of it outlives them.
struct TransportParams {
  Executor executor;
  ProtectionDomain& protection_domain;
  BufferPool& buffers;
  Connector& connector;
  LivenessWord& liveness;
  // Its waiters wake for the transports' traffic.
  Reporter& reporter;
  bool automatic_progress = false;
  // The async thread does, or else the application may.
  bool is_waited_for = false;
  AuthKey key{};
  std::optional<uint8_t> traffic_class{};
  // The endpoint has FI_REMOTE_READ or FI_REMOTE_WRITE.
  bool is_rma_target = false;
  // Null unless sessions are to outlast their connections.
  Rails* rails = nullptr;
};

struct IfaceParams : TransportParams {
  MrCacheView& mr_cache;
  MrMapView& mr_map;
  IfaceEvents& events;
};

// It makes Eps, and polls for all of them. The routes that hold its Eps must be destroyed first.
// A subclass is final, and has:
//   kId                      its TransportId
//   Listener                 a subclass of that in listener.hpp
//   attach(listener, name)   takes that listener's requests for this name. It comes before all else
class Iface : Immovable {
 public:
  // True if no completion makes a sender poll, so that it must be made to.
  static constexpr bool kSendsCompleteAtOnce = false;

  const IfaceParams& params() const { return params_; }
  const Address& name() const { return name_; }

  // Gives the route an Ep, which starts connecting. False if the peer is clearly out of reach,
  // unless this is the last transport to be tried: the Ep then reports that.
  virtual bool connect(Route& route, bool is_last) = 0;

  // Whether it needs polling. That begins with on_iface_opened(), and stays.
  virtual bool is_open() const { return false; }
  // A look that takes nothing. False only if poll() would find nothing.
  virtual bool may_have_events() const { return true; }
  // Positive if there is something to dispatch.
  virtual int poll() { return 0; }
  // Takes what poll() gave. A subclass hides it with a template, so that `events` is inlined.
  void dispatch(int /*count*/, IfaceEvents& /*events*/) {}
  // How many polls are sure to take all that has come so far.
  virtual unsigned polls_to_drain() const { return 0; }
  // What was complete within its posting call is reported later, by run_deferred(). That gives
  // false if there was nothing.
  virtual bool has_deferred() const { return false; }
  virtual bool run_deferred() { return false; }
  // Makes the next event wake whoever waits on the reporter. Poll afterwards.
  virtual void arm() {}
  // From now on, Ep::send_solicited() at a peer wakes the async thread here, if it did not before.
  virtual void expect_solicited() noexcept {}
  // Ends the batch of Ep::begin_batch().
  virtual void ring_doorbells() {}

 protected:
  explicit Iface(const IfaceParams& params) : params_(params) {}
  ~Iface() = default;

  const IfaceParams& params_;
  Address name_;
};

}  // namespace lazyverbs
