#include "verbs/protection_domain.hpp"
#include "util/log.hpp"

namespace lazyverbs {

constexpr auto kTimeBetweenLooks = std::chrono::seconds(1);

bool ProtectionDomain::count_without_lock(int change) {
  for (size_t count = references_; count > (change < 0 ? 1U : 0U);) {
    if (references_.compare_exchange_weak(count, count + static_cast<size_t>(change))) return true;
  }
  return false;
}

Result<PdRef> ProtectionDomain::acquire() {
  if (count_without_lock(1)) return Ref(this);
  const BiasedLock::Guard guard(*executor_.lock);
  if (references_ == 0) {
    auto lease = device_.lease(port_);
    if (!lease) return lease.failure();
    auto watch = std::make_unique<PortMonitor>(*this, **lease);
    pd_.reset(ibv_alloc_pd((*lease)->verbs()));
    if (!pd_) return Failure{report_refusal((*lease)->name(), "a protection domain", errno)};
    context_ = lease.take();
    port_monitor_ = std::move(watch);
    ++openings_;
    if (looks_out_for_removal_) start_looking_out();
  }
  ++references_;
  return Ref(this);
}

Result<ibv_port_attr> PdRef::query_port() const {
  ibv_port_attr attributes{};
  if (const int error = ibv_query_port(context().verbs(), port().number, &attributes)) {
    return Failure{report_refusal(context().name(), "to describe its port", error)};
  }
  return attributes;
}

void ProtectionDomain::look_out_for_removal() {
  const BiasedLock::Guard guard(*executor_.lock);
  looks_out_for_removal_ = true;
  if (port_monitor_) start_looking_out();
}

void ProtectionDomain::start_looking_out() {
  port_monitor_->was_present = context_->is_present();
  port_monitor_->timer.arm(kTimeBetweenLooks);
}

void ProtectionDomain::release() {
  if (count_without_lock(-1)) return;
  const BiasedLock::Guard guard(*executor_.lock);
  if (--references_ != 0) return;
  port_monitor_.reset();
  pd_.reset();
  context_.reset();
}

ProtectionDomain::PortMonitor::PortMonitor(ProtectionDomain& domain, Context& context)
    : timer(domain.executor_, [&domain] { domain.report_port_changes(); }),
      events(context, domain.port_.number, timer) {}

void ProtectionDomain::report_port_changes() {
  AsyncEvents& events = port_monitor_->events;
  const bool came_up = events.take(IBV_EVENT_PORT_ACTIVE);
  const bool went_down = events.take(IBV_EVENT_PORT_ERR);
  ibv_port_attr now{};
  // If both happened, the later is the one that holds.
  const bool ends_up = !went_down || (ibv_query_port(context_->verbs(), port_.number, &now) == 0 &&
                                      now.state == IBV_PORT_ACTIVE);
  if (came_up && !ends_up) owner_.on_port_change(0);
  if (went_down) owner_.on_port_change(-FI_ENETDOWN);
  if (came_up && ends_up) owner_.on_port_change(0);

  PortMonitor& watch = *port_monitor_;
  if (watch.has_failed) return;
  const bool is_removed = watch.was_present && !context_->is_present();
  if (is_removed) {
    LV_WARN(DOMAIN, "%s is being removed; close the endpoints and regions on this device",
            context_->name());
  }
  watch.has_failed = is_removed || events.take(IBV_EVENT_DEVICE_FATAL);
  if (watch.has_failed) return owner_.on_port_change(-FI_ENODEV);
  if (watch.was_present) watch.timer.arm(kTimeBetweenLooks);
}

}  // namespace lazyverbs
