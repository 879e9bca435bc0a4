#include "tests/transport/side.hpp"

#include "support/ports.hpp"
#include "support/user.hpp"
#include "verbs/inventory.hpp"

namespace transports {
namespace {

Port find_port(size_t index) {
  [[maybe_unused]] static const bool kHasSettings = (define_settings(), true);
  if (support::is_testing_shared_memory()) return node_local_port();
  for (const Port& port : list_ports(settings())) {
    if (port.device_name == support::test_port(index).device) return port;
  }
  support::fail("discovery does not find " + support::test_port(index).device);
}

bool connects(TransportId transport) {
  Side side(transport, 0);
  return side.locked([&] { return side.connect(side.name().with_port(1)); });
}

}  // namespace

Side::Side(TransportId transport, size_t port, const std::string& key)
    : protection_(device_, find_port(port), thread_, nobody_) {
  support::add_locked_memory_for_endpoint();
  const BiasedLock::Guard guard(lock());
  CHECK_EQ(reporter_.bind(queue_, FI_TRANSMIT | FI_RECV), 0);
  Connector& connector =
      protection_.port().wireup == Wireup::Tcp ? static_cast<Connector&>(tcp_) : rdmacm_;
  Listeners& listeners = listeners_.emplace(
      ListenerParams{listener_executor_, connector, protection_.port().node_local});
  CHECK_EQ(listeners.listen(protection_.port().rdm_addresses.front().address), 0);
  const TransportParams params{executor_, protection_, buffers_,
                               connector, liveness_,   reporter_,
                               false,     false,       AuthKey(std::as_bytes(std::span(key)))};
  transports_ = std::make_unique<Transports>(
      IfaceParams{params, mr_cache_view_, mr_map_view_, *this}, listeners, 0);
  transports_->for_each([&]<class Each>(Each& iface) {
    if (iface.kId == transport && listeners.of<Each>() != nullptr) iface_ = &iface;
  });
}

Side::~Side() {
  {
    const BiasedLock::Guard guard(lock());
    routes_.clear();
    transports_.reset();
    regions_.clear();
  }
  listeners_.reset();
  tcp_.linger();
  thread_.stop();
}

Route& Side::route_to(const Address& address) {
  Route& route = routes_[address];
  route.address = address;
  return route;
}

std::optional<WireupEp::State> Side::state(const Address& peer) {
  return locked([&] {
    const auto* found = dynamic_cast<WireupEp*>(ep(peer));
    return found != nullptr ? std::optional(found->state()) : std::nullopt;
  });
}

RemoteMemory Side::expose(std::string& bytes, uint64_t access) {
  const BiasedLock::Guard guard(lock());
  const uint64_t bits = region_key::bits_for(access) | region_key::kPlain;
  uint64_t key = mr_map_.unused_handle(bits);
  if (!protection_.port().node_local) {
    auto pd = protection_.acquire();
    CHECK_EQ(pd.error(), 0);
    auto region =
        register_memory(*pd, bytes.data(), bytes.size(), remote_access(access | FI_REMOTE_READ));
    CHECK_EQ(region.error(), 0);
    key = region_key::make(regions_.emplace_back(region.take())->rkey, bits);
  }
  const AddressRange range = AddressRange::of(std::as_bytes(std::span(bytes)));
  CHECK(mr_map_.insert({{range}, range.size(), access, range.begin, key, key}));
  return {reinterpret_cast<uintptr_t>(bytes.data()), key};
}

void Side::on_packet(Route& /*route*/, Bytes packet) noexcept {
  note({What::Packet, {reinterpret_cast<const char*>(packet.data()), packet.size()}});
}

void Side::on_completion(Route& /*route*/, Completion completion, int error,
                         int /*device_status*/) noexcept {
  note({.what = What::Completed,
        .serial = reinterpret_cast<size_t>(completion.context),
        .error = error});
}

void Side::drain() noexcept {
  IfaceEvents& user = *this;
  transports_->for_each([&](auto& iface) {
    int count = 0;
    for (unsigned polls = iface.polls_to_drain(); polls != 0 && (count = iface.poll()) > 0;
         --polls) {
      iface.dispatch(count, user);
    }
    while (iface.has_deferred() && iface.run_deferred()) continue;
  });
}

bool Side::poll() {
  const BiasedLock::Guard guard(lock());
  const size_t before = events_.size();
  drain();
  return events_.size() != before;
}

std::vector<Event> Side::events() {
  return locked([this] { return events_; });
}

std::vector<Event> Side::events(What what) {
  std::vector<Event> all = events();
  std::erase_if(all, [&](const Event& event) { return event.what != what; });
  return all;
}

std::vector<Event> Side::await(What what, size_t count, support::Where where) {
  support::wait_until("an event", [&] { return events(what).size() >= count; }, where);
  return events(what);
}

Connected::Connected(TransportId transport)
    : first_(transport, 0), second_(std::make_unique<Side>(transport, 1)) {
  if (!a().locked([&] { return a().connect(b().name()); })) {
    second_.reset();
    CHECK(a().locked([&] { return a().connect(a().name()); }));
  }
  name_of_b_ = b().name();
  if (!is_self()) b().await(What::Ready);
  support::wait_until("the Ep to be ready", [&] {
    return on_a([](Ep& ep) { return ep.status() == Ep::Status::Ready; });
  });
}

void Connected::post(Callback<bool(Ep&)> call, support::Where where) {
  support::wait_until("room to post", [&] { return on_a(call); }, where);
}

void for_each_transport(Callback<void(TransportId)> body) {
  size_t usable = 0;
  for (TransportId transport = 0; transport < kMaxTransports; ++transport) {
    if (!Side(transport, 0).has_transport()) continue;
    const support::Note note("transport", transport);
    body(transport);
    ++usable;
  }
  CHECK_LE(2, usable);
}

void for_each_connecting_transport(Callback<void(TransportId)> body) {
  size_t connecting = 0;
  for_each_transport([&](TransportId transport) {
    if (!connects(transport)) return;
    body(transport);
    ++connecting;
  });
  CHECK_LE(1, connecting);
}

}  // namespace transports
