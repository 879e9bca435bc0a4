#include "cm/rdmacm_connector.hpp"
#include "verbs/inventory.hpp"

namespace lazyverbs {
namespace {

using Kind = CmEvent::Kind;

// InfiniBand and RoCE give a reason code, and iWARP a negative errno.
int rejection_error(int status) {
  constexpr int kTimeout = 4;
  constexpr int kStaleConnection = 10;
  if (status < 0) return status;
  return status == kTimeout || status == kStaleConnection ? -FI_ECONNABORTED : -FI_ECONNREFUSED;
}

std::optional<CmEvent> translate(const rdma_cm_event& event, Bytes data) {
  constexpr int kConsumerDefined = 28;
  // librdmacm's own failures, such as a device that will not open, come as -1.
  const int error = event.status < -1 ? event.status : -FI_EIO;
  switch (event.event) {
    case RDMA_CM_EVENT_ADDR_RESOLVED:
      return CmEvent{Kind::AddressResolved};
    case RDMA_CM_EVENT_ROUTE_RESOLVED:
      return CmEvent{Kind::RouteResolved};
    case RDMA_CM_EVENT_ADDR_ERROR:
    case RDMA_CM_EVENT_ROUTE_ERROR:
      return CmEvent{Kind::ResolutionFailed, error};
    case RDMA_CM_EVENT_CONNECT_RESPONSE:
      return CmEvent{Kind::Response, 0, data};
    case RDMA_CM_EVENT_ESTABLISHED:
      return CmEvent{Kind::Established, 0, data};
    case RDMA_CM_EVENT_REJECTED:
      return CmEvent{Kind::Failed, rejection_error(event.status), data,
                     event.status == kConsumerDefined};
    case RDMA_CM_EVENT_CONNECT_ERROR:
    case RDMA_CM_EVENT_UNREACHABLE:
      return CmEvent{Kind::Failed, error, data};
    case RDMA_CM_EVENT_DISCONNECTED:
      return CmEvent{Kind::Disconnected};
    case RDMA_CM_EVENT_DEVICE_REMOVAL:
      return CmEvent{Kind::DeviceRemoved};
    default:
      return std::nullopt;
  }
}

}  // namespace

RdmacmConnector::~RdmacmConnector() {
  const BiasedLock::Guard guard(*dispatch_lock_);
  handler_.reset();
  next_turn_.reset();
}

int RdmacmConnector::open_channel() {
  if (handler_) return 0;
  channel_.reset(rdma_create_event_channel());
  if (!channel_) {
    const int error = last_error();
    LV_WARN(EP_CTRL,
            "cannot reach the RDMA connection manager: %s; load the rdma_ucm module, and allow "
            "this user to open /dev/infiniband/rdma_cm",
            describe(error));
    return error;
  }
  if (const int error = make_nonblocking(channel_->fd)) return error;
  next_turn_ =
      std::make_unique<Timer>(Executor{async_thread_, dispatch_lock_}, [this] { dispatch(); });
  auto watch =
      FdHandler::create({async_thread_, dispatch_lock_}, channel_->fd, [this] { dispatch(); });
  if (!watch) return watch.error();
  handler_ = watch.take();
  return 0;
}

Result<AllocRef> RdmacmConnector::create(const Executor& executor, ConnectionOwner& owner,
                                         rdma_port_space space) {
  const DeferCancellation defer;
  AllocRef connection = Connection::create(executor, owner);
  connection->join(connections_);
  auto id = std::make_unique<RdmacmId>(shared_);
  const std::lock_guard guard(shared_.mutex);
  if (const int error = open_channel()) return Failure{error};
  rdma_cm_id* raw = nullptr;
  if (rdma_create_id(channel_.get(), &raw, nullptr, space) != 0) {
    return Failure{report_refusal("the connection manager", "an id", errno)};
  }
  id->take(raw, *connection);
  connection->attach(std::move(id));
  return connection;
}

Result<AllocRef> RdmacmConnector::listen(const Executor& executor, ConnectionOwner& owner,
                                         const Address& local, int backlog, rdma_port_space space) {
  int error = 0;
  // One device that cannot listen fails the wildcard for all.
  for (const Address& address : {local.network(0).with_port(local.port()), local}) {
    auto listener = create(executor, owner, space);
    if (!listener) return listener;
    error = bind_within_range(**listener, address);
    if (error == 0) error = (*listener)->listen(backlog);
    if (error == 0) return listener;
    if (error == -FI_EADDRINUSE || error == -FI_EADDRNOTAVAIL) {
      error = -FI_EADDRINUSE;
      break;
    }
  }
  LV_WARN(EP_CTRL, "cannot listen on %s: %s; choose a free port on a working device",
          local.text().c_str(), describe(error));
  return Failure{error};
}

void RdmacmConnector::log_unanswered(const Port& port, const Address& /*local*/,
                                     const Address& remote, int error) const {
  LV_WARN(
      EP_CTRL,
      "librdmacm finds no endpoint at %s from %s: %s; %s, or if that rank connects by TCP, give "
      "all ranks the same FI_LAZYVERBS_WIREUP",
      remote.text().c_str(), port.domain_name.c_str(), describe(error),
      error == -FI_ECONNREFUSED ? "check that it is still open" : "check the route to it");
}

// Copies and acknowledges the event before anyone acts on it, because destroying an id waits for
// its events to be acknowledged.
bool RdmacmConnector::take_event() {
  // These are released only after the mutex, since destroying an id takes it.
  std::list<Event> one(1);
  std::unique_ptr<RdmacmId> request_id;
  Owned<rdma_cm_id, rdma_destroy_id> unclaimed_id;

  const std::lock_guard guard(shared_.mutex);
  rdma_cm_event* raw = nullptr;
  if (rdma_get_cm_event(channel_.get(), &raw) != 0) return false;
  const Owned<rdma_cm_event, rdma_ack_cm_event> acknowledge(raw);
  Event& event = one.front();
  event.taken = Clock::now();
  const rdma_conn_param& parameters = raw->param.conn;
  if (parameters.private_data != nullptr) {
    event.data = PrivateData(
        {static_cast<const std::byte*>(parameters.private_data), parameters.private_data_len});
  }
  if (raw->event == RDMA_CM_EVENT_CONNECT_REQUEST) {
    unclaimed_id.reset(raw->id);
    event.target = static_cast<Connection*>(raw->listen_id->context)->enqueue();
    request_id = std::make_unique<RdmacmId>(shared_);
    event.request = Connection::create_request(event.data.bytes());
    event.request->join(connections_);
    request_id->take(unclaimed_id.release(), *event.request, &parameters);
    event.request->attach(std::move(request_id));
  } else if (raw->id->context != nullptr) {
    event.target = static_cast<Connection*>(raw->id->context)->enqueue();
    event.what = translate(*raw, event.data.bytes());
  }
  if (event.request || event.what) events_.splice(events_.end(), one);
  return true;
}

bool RdmacmConnector::try_to_deliver(Event& event) {
  const BiasedLock::TryGuard guard(*event.target->lock());
  if (guard && event.request) {
    event.request->set_time_in_line(Clock::now() - event.taken);
    event.target->deliver_request(std::move(event.request));
  } else if (guard && event.what) {
    event.target->deliver(*event.what);
  }
  return static_cast<bool>(guard);
}

// A listener's backlog overflows in silence, and the peer repeats its request only after seconds.
// So all events are taken before each is delivered, which may take milliseconds.
void RdmacmConnector::dispatch() {
  constexpr size_t kMaxTaken = 65536;
  // Bounded, so that timers get their turn during a storm.
  constexpr int kEventsPerTurn = 32;
  // Armed first, in case memory runs out.
  next_turn_->arm({});
  // The events of an owner that is busy keep their places, and so their order.
  std::vector<const BiasedLock*> busy;
  auto last_kept = events_.end();
  for (int i = 0; i < kEventsPerTurn; ++i) {
    while (events_.size() < kMaxTaken && take_event()) continue;
    auto next = last_kept == events_.end() ? events_.begin() : std::next(last_kept);
    while (next != events_.end() && std::ranges::count(busy, next->target->lock().get()) != 0)
      last_kept = next++;
    if (events_.empty()) return next_turn_->cancel();
    if (next == events_.end()) return next_turn_->arm(BiasedLock::kTimeToTryAgain);
    // Out of the list, so that it is not delivered again after an exception.
    std::list<Event> one;
    one.splice(one.end(), events_, next++);
    if (try_to_deliver(one.front())) continue;
    const BiasedLock* lock = one.front().target->lock().get();
    events_.splice(next, one);
    busy.push_back(lock);
  }
}

}  // namespace lazyverbs
