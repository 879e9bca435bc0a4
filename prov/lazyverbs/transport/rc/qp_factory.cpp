#include "transport/rc/qp_factory.hpp"

namespace lazyverbs::rc {

QpFactory::QpFactory(const IfaceParams& params, std::function<void(Made)> on_made)
    : params_(params),
      executor_{params.executor.async_thread},
      on_made_(std::move(on_made)),
      deliver_(params.executor,
               [this] {
                 is_busy_ = false;
                 on_made_(std::exchange(made_, {}));
               }),
      make_(executor_, [this] {
        made_.error = without_exceptions([this] { return make(); });
        deliver_.arm({});
      }) {}

QpFactory::~QpFactory() {
  const BiasedLock::Guard guard(*executor_.lock);
  make_.cancel();
}

void QpFactory::start(const SharedQueues* queues) {
  if (std::exchange(is_busy_, true)) return;
  queues_ = queues;
  make_.arm({});
}

int QpFactory::make() {
  if (queues_ == nullptr) {
    auto queues = SharedQueues::create(params_);
    if (!queues) return queues.error();
    made_.queues = queues.take();
    queues_ = made_.queues.get();
  }
  auto qp = QueuePair::create_in_reset(queues_->pd(), queues_->shape_of_qps());
  if (!qp) return qp.error();
  made_.qp = qp.take();
  return made_.qp.initialise();
}

}  // namespace lazyverbs::rc
