// An endpoint's transports under a user that only records what it is told.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "cm/rdmacm_connector.hpp"
#include "cm/tcp_connector.hpp"
#include "support/check.hpp"
#include "support/progress.hpp"
#include "transport/all.hpp"
#include "transport/wireup.hpp"

namespace transports {

using namespace lazyverbs;
using support::Callback;

enum class What : uint8_t {
  Ready,
  Paused,
  Restarted,
  Progress,
  Packet,
  Completed,
  Lost,
  Unreachable
};

struct Event {
  What what;
  std::string packet{};
  size_t serial = 0;
  int error = 0;
};

// A completion that comes back as an Event with this serial.
inline Completion tracked(size_t serial) {
  return {reinterpret_cast<void*>(serial), Completion::kTracked | FI_SEND};
}

inline MutableBytes bytes_in(std::string& text) { return std::as_writable_bytes(std::span(text)); }

// It has an async thread of its own, so holding its lock stops it and no other side.
class Side final : public IfaceEvents, public support::Polled, MrMap::User {
 public:
  // On the node-local port if this run has no device.
  Side(TransportId transport, size_t port, const std::string& key = "");
  ~Side() override;

  // Runs a call as an application's would be: under the lock, and with no event meanwhile.
  template <class Call>
  auto locked(Call call) {
    const BiasedLock::Guard guard(lock());
    const size_t before = events_.size();
    auto result = call();
    CHECK_EQ(events_.size(), before);
    return result;
  }
  BiasedLock& lock() const { return *executor_.lock; }
  // While it is held, no request gets further than the listener.
  BiasedLock& listener_lock() const { return *listener_executor_.lock; }
  bool has_transport() const { return iface_ != nullptr; }
  Iface& iface() const { return *iface_; }
  const Address& name() const { return transports_->name(); }
  // False if the transport is not one for that peer. The lock must be held.
  bool connect(const Address& peer) { return iface_->connect(route_to(peer), true); }
  // Null if there is none. The lock must be held.
  Ep* ep(const Address& peer) { return route_to(peer).ep.get(); }
  // Nothing if there is no Ep.
  std::optional<WireupEp::State> state(const Address& peer);
  // Makes the bytes a region, until the side ends.
  RemoteMemory expose(std::string& bytes, uint64_t access);

  // The events so far.
  std::vector<Event> events();
  std::vector<Event> events(What what);
  std::vector<Event> await(What what, size_t count = 1,
                           support::Where where = support::Where::current());
  bool poll() override;

 private:
  void note(Event event) { events_.push_back(std::move(event)); }
  Route& route_to(const Address& address) override;
  void on_iface_opened() noexcept override {}
  void on_ready(Route& /*route*/) noexcept override { note({What::Ready}); }
  void on_paused(Route& /*route*/) noexcept override { note({What::Paused}); }
  void on_restarted(Route& /*route*/) noexcept override { note({What::Restarted}); }
  bool has_work_with(Route& /*route*/) const noexcept override { return false; }
  void on_progress(Route& /*route*/) noexcept override { note({What::Progress}); }
  void on_packet(Route& route, Bytes packet) noexcept override;
  void on_copied(Route& route, Bytes bytes) noexcept override { on_packet(route, bytes); }
  bool on_write(RemoteMemory /*to*/, Bytes /*bytes*/) noexcept override { return false; }
  bool has_exposed(Route& /*route*/, AddressRange /*range*/) const noexcept override {
    return true;
  }
  void on_completion(Route& route, Completion completion, int error,
                     int device_status) noexcept override;
  void on_lost(Route& /*route*/, int error) noexcept override {
    note({.what = What::Lost, .error = error});
  }
  void on_unreachable(Route& /*route*/, TransportId /*transport*/, int error) noexcept override {
    note({.what = What::Unreachable, .error = error});
  }
  void drain() noexcept override;
  void forget_region(uint64_t handle) noexcept override { mr_map_view_.forget(handle); }

  LivenessWord liveness_;
  AsyncThread thread_;
  Executor executor_{thread_};
  Executor listener_executor_{thread_};
  Device device_{thread_};
  ConnectionList connections_;
  RdmacmConnector rdmacm_{thread_, connections_};
  TcpConnector tcp_{thread_, connections_};
  ProtectionDomain::Owner nobody_;
  ProtectionDomain protection_;
  MemMonitor mem_monitor_;
  BufferBudget budget_;
  BufferPool buffers_{budget_};
  MrCache mr_cache_{thread_, mem_monitor_};
  MrCacheView mr_cache_view_{mr_cache_};
  MrMap mr_map_{{}};
  MrMapView mr_map_view_{mr_map_, mem_monitor_, *this, executor_.lock};
  std::optional<Listeners> listeners_;
  std::vector<Registration> regions_;
  CompletionQueue queue_{sizeof(CqEntry)};
  Reporter reporter_;
  std::unique_ptr<Transports> transports_;
  Iface* iface_ = nullptr;
  std::map<Address, Route> routes_;
  std::vector<Event> events_;
};

// Two sides whose Eps are ready. For a transport that reaches only its own endpoint, both are one.
class Connected {
 public:
  explicit Connected(TransportId transport);

  bool is_self() const { return !second_; }
  Side& a() { return first_; }
  Side& b() { return second_ ? *second_ : first_; }
  // Calls with a's Ep to b, or b's to a.
  template <class Call>
  auto on_a(Call call) {
    return a().locked([&] { return call(existing(a().ep(name_of_b_))); });
  }
  template <class Call>
  auto on_b(Call call) {
    return b().locked([&] { return call(existing(b().ep(a().name()))); });
  }
  // Repeats a post on a's Ep until there is room.
  void post(Callback<bool(Ep&)> call, support::Where where = support::Where::current());
  void end_b() { second_.reset(); }

 private:
  static Ep& existing(Ep* ep) {
    CHECK(ep != nullptr);
    return *ep;
  }

  Side first_;
  std::unique_ptr<Side> second_;
  Address name_of_b_;
};

// Runs the body for each transport of all.hpp that this run can use: shared memory without a
// device, verbs with one, and self in both.
void for_each_transport(Callback<void(TransportId)> body);
// The same for those that connect.
void for_each_connecting_transport(Callback<void(TransportId)> body);

}  // namespace transports
