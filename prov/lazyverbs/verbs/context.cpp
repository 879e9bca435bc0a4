#include "verbs/context.hpp"

#include <cstdlib>
#include "util/log.hpp"
#include "util/settings.hpp"
#include "verbs/object_count.hpp"

namespace lazyverbs {
namespace {

// The queue that an event is about, or null for events of the port or the device.
const void* subject_of(const ibv_async_event& event) {
  switch (event.event_type) {
    case IBV_EVENT_QP_FATAL:
    case IBV_EVENT_QP_REQ_ERR:
    case IBV_EVENT_QP_ACCESS_ERR:
    case IBV_EVENT_COMM_EST:
    case IBV_EVENT_SQ_DRAINED:
    case IBV_EVENT_PATH_MIG:
    case IBV_EVENT_PATH_MIG_ERR:
    case IBV_EVENT_QP_LAST_WQE_REACHED:
      return event.element.qp;
    case IBV_EVENT_SRQ_ERR:
    case IBV_EVENT_SRQ_LIMIT_REACHED:
      return event.element.srq;
    case IBV_EVENT_CQ_ERR:
      return event.element.cq;
    default:
      return nullptr;
  }
}

void log_event(const char* device, const ibv_async_event& event) {
  const char* text = ibv_event_type_str(event.event_type);
  switch (event.event_type) {
    case IBV_EVENT_PORT_ERR:
      LV_WARN(DOMAIN, "%s port %d went down; check its cable and switch", device,
              event.element.port_num);
      break;
    case IBV_EVENT_PORT_ACTIVE:
      LV_WARN(DOMAIN, "%s port %d is up; no action is needed", device, event.element.port_num);
      break;
    case IBV_EVENT_DEVICE_FATAL:
    case IBV_EVENT_CQ_ERR:
    case IBV_EVENT_SRQ_ERR:
      LV_WARN(DOMAIN, "%s: %s; see dmesg, and reopen the endpoints on this device", device, text);
      break;
    default:
      if (subject_of(event) == nullptr) LV_INFO(DOMAIN, "%s: %s", device, text);
  }
}

}  // namespace

Context::Context(std::string name)
    : name_(std::move(name)), events_lock_(std::make_shared<BiasedLock>()) {}

bool Context::receives_by_cpu() const {
  constexpr uint32_t kMellanox = 0x02c9;
  const char* const chosen = std::getenv("MLX5_SCATTER_TO_CQE");
  return limits_.vendor_id == kMellanox && (chosen == nullptr || chosen != std::string_view("0"));
}

Context::~Context() {
  const BiasedLock::Guard guard(*events_lock_);
  handler_.reset();
}

Result<std::unique_ptr<Context>> Context::open(AsyncThread& async_thread, const Port& port) {
  std::unique_ptr<Context> context(new Context(port.device_name));
  if (port.device_address.is_set() && !settings().private_context) {
    if (const int error = context->borrow_from_librdmacm(port)) return Failure{error};
  }
  if (context->verbs_ == nullptr || context->is_used_by_others()) {
    if (const int error = context->open_directly(port)) return Failure{error};
  }
  if (const int error = ibv_query_device(context->verbs_, &context->limits_)) {
    return Failure{report_refusal(context->name(), "to state its limits", error)};
  }

  auto watch = FdHandler::create({async_thread, context->events_lock_}, context->verbs_->async_fd,
                                 [self = context.get()] { self->on_events(); });
  if (!watch) return watch.failure();
  context->handler_ = watch.take();
  LV_INFO(DOMAIN, "opened %s", context->name());
  return context;
}

// librdmacm opens a context of its own for any connection, so opening ours would make two.
int Context::borrow_from_librdmacm(const Port& port) {
  // It would hand a child its parent's contexts, and the child would take the parent's events.
  static constinit std::atomic<pid_t> borrower = 0;
  if (pid_t first = 0; !borrower.compare_exchange_strong(first, getpid()) && first != getpid()) {
    LV_WARN(DOMAIN,
            "cannot open %s in the child of a process that used RDMA; fork earlier, or exec",
            name());
    return -FI_EPERM;
  }
  rdma_cm_id* id = nullptr;
  if (rdma_create_id(nullptr, &id, nullptr, RDMA_PS_TCP) != 0) {
    return report_refusal(name(), "a connection manager id", errno);
  }
  anchor_.reset(id);
  SocketAddress address = port.device_address.socket_address();
  if (rdma_bind_addr(id, &address.any) != 0) return report_refusal(name(), "a context", errno);
  if (id->verbs == nullptr || DeviceId::of(id->verbs->device) != port.device) {
    LV_WARN(DOMAIN, "%s no longer leads to %s; call fi_getinfo again",
            port.device_address.host_text().c_str(), name());
    return -FI_ENODEV;
  }
  verbs_ = id->verbs;
  return 0;
}

int Context::open_directly(const Port& port) {
  const DeviceList devices(ibv_get_device_list(nullptr));
  for (ibv_device** device = devices.get(); device != nullptr && *device != nullptr; ++device) {
    if (DeviceId::of(*device) != port.device) continue;
    own_context_.reset(ibv_open_device(*device));
    verbs_ = own_context_.get();
    return own_context_ ? 0 : report_refusal(name(), "a context", errno);
  }
  LV_WARN(DOMAIN, "%s is gone; call fi_getinfo again", name());
  return -FI_ENODEV;
}

Context::CountedCq Context::count_cq() {
  const BiasedLock::Guard guard(*events_lock_);
  ++cqs_;
  return CountedCq(this);
}

void Context::Uncount::operator()(Context* context) const {
  const BiasedLock::Guard guard(*context->events_lock_);
  --context->cqs_;
}

bool Context::is_used_by_others() const {
  return !own_context_ && has_more_cqs_than(*verbs_, cqs_);
}

// A context has one queue of events, and one that we have read cannot be put back.
void Context::on_events() {
  if (is_used_by_others()) {
    LV_WARN(DOMAIN,
            "another library now uses librdmacm's context on %s, and is left its events, so port "
            "changes go unreported and connections end slowly; set FI_LAZYVERBS_PRIVATE_CONTEXT=1",
            name());
    has_events_ = false;
    listeners_.for_each([](AsyncEvents& listener) { listener.wake_.arm({}); });
    return handler_.reset();
  }
  // Only for the moment, since a library that comes later may count on it to block.
  const int flags = fcntl(verbs_->async_fd, F_GETFL);
  fcntl(verbs_->async_fd, F_SETFL, flags | O_NONBLOCK);
  const int error = dispatch_events();
  fcntl(verbs_->async_fd, F_SETFL, flags);
  // The descriptor of an unplugged device stays readable for ever.
  if (error != EAGAIN && error != EINTR) handler_.reset();
}

// Gives the errno that ended it.
int Context::dispatch_events() {
  ibv_async_event event{};
  while (ibv_get_async_event(verbs_, &event) == 0) {
    const void* subject = subject_of(event);
    ibv_ack_async_event(&event);
    log_event(name(), event);
    const bool is_about_port = subject == nullptr && event.event_type != IBV_EVENT_DEVICE_FATAL;
    listeners_.for_each(subject, [&](AsyncEvents& listener) {
      if (is_about_port && event.element.port_num != listener.port_) return;
      listener.seen_ |= AsyncEvents::bit(event.event_type);
      // Taking the listener's lock here could deadlock with an owner that is unsubscribing.
      listener.wake_.arm({});
    });
  }
  return errno;
}

AsyncEvents::AsyncEvents(Context& context, const void* object, Timer& wake)
    : AsyncEvents(context, object, 0, wake) {}

AsyncEvents::AsyncEvents(Context& context, uint8_t port, Timer& wake)
    : AsyncEvents(context, nullptr, port, wake) {}

AsyncEvents::AsyncEvents(Context& context, const void* object, uint8_t port, Timer& wake)
    : context_(context), object_(object), wake_(wake), port_(port) {
  const BiasedLock::Guard guard(*context.events_lock_);
  context.listeners_.insert(*this);
}

AsyncEvents::~AsyncEvents() {
  const BiasedLock::Guard guard(*context_.events_lock_);
  context_.listeners_.erase(*this);
}

}  // namespace lazyverbs
