#include "transport/rc/rail.hpp"

#include "transport/rc/ep.hpp"

namespace lazyverbs::rc {
namespace {

IfaceParams params_of_rail(const IfaceParams& own, size_t rail) {
  if (rail == 0) return own;
  return {{own.executor, own.rails->protection(rail), own.rails->buffers(rail), own.connector,
           own.liveness, own.reporter, own.automatic_progress, own.is_waited_for, own.key,
           own.traffic_class, own.is_rma_target, own.rails},
          own.mr_cache,
          own.mr_map,
          own.events};
}

}  // namespace

Rail::Rail(const IfaceParams& params, uint8_t index, Owner& owner)
    : params_(params_of_rail(params, index)),
      index_(index),
      owner_(owner),
      factory_(params_, [this](QpFactory::Made made) { on_made(std::move(made)); }) {}

void Rail::order_qp(Ep& ep) {
  awaiting_qps_.push_back(&ep);
  factory_.start(queues_.get());
}

void Rail::on_made(QpFactory::Made made) noexcept {
  // On iWARP a dropped attempt leaves flushed receives, and this one may have its number.
  if (queues_ && queues_->is_iwarp()) params_.events.drain();
  if (const int error = made.queues ? open_queues(made.queues) : 0) made.error = error;
  if (!awaiting_qps_.empty()) {
    Ep& ep = *awaiting_qps_.front();
    awaiting_qps_.erase(awaiting_qps_.begin());
    ep.on_queue_pair(made.error == 0 ? Result(std::move(made.qp)) : Failure{made.error});
  }
  if (!awaiting_qps_.empty()) factory_.start(queues_.get());
  owner_.on_qp_made();
}

// It takes them only if it succeeds.
int Rail::open_queues(std::unique_ptr<SharedQueues>& queues) {
  if (const int error = without_exceptions([&] { return queues->attach(); })) return error;
  queues_ = std::move(queues);
  // Without it, the adapter's timeout still finds a port that is down.
  if (queues_->has_rails())
    without_exceptions([this] { return watch_ = std::make_unique<PortWatch>(*this), 0; });
  owner_.on_opened(*this);
  return 0;
}

Rail::PortWatch::PortWatch(Rail& rail)
    : timer(rail.params_.executor, [&rail] { rail.on_port_event(); }),
      events(rail.queues_->pd().context(), rail.port().number, timer) {}

void Rail::on_port_event() {
  looked_at_ = {};
  if (watch_->events.take(IBV_EVENT_PORT_ERR) && !is_up()) owner_.on_port_down(*this);
}

// All peers ask at once when a port fails.
bool Rail::is_up() {
  const Clock::time_point now = Clock::now();
  if (now - looked_at_ > std::chrono::milliseconds(50)) {
    was_up_ = params_.rails->is_up(index_);
    looked_at_ = now;
  }
  return was_up_;
}

}  // namespace lazyverbs::rc
