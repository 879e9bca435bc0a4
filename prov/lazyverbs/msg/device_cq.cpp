#include "msg/device_cq.hpp"

#include "msg/qp.hpp"
#include "util/log.hpp"

namespace lazyverbs::msg {

// Claims already keep the CQ from overrunning, so the send queues need no budget of their own.
DeviceCq::DeviceCq(const PdRef& pd, VerbsCq cq, uint32_t entries)
    : ProgressSource({poll_device, dispatch_completions}),
      cq_(std::move(cq)),
      tx_resources_(pd, INT32_MAX, buffers_),
      entries_(entries) {}

Result<std::shared_ptr<DeviceCq>> DeviceCq::create(const PdRef& pd, const Reporter& reporter,
                                                   uint32_t entries) {
  auto cq = VerbsCq::create(
      pd, entries, reporter.can_be_waited_for() ? VerbsCq::Arming::All : VerbsCq::Arming::None);
  if (!cq) return cq.failure();
  auto device_cq = std::make_shared<DeviceCq>(pd, cq.take(), entries);
  Reporter& queues = device_cq->queues_;
  int error = 0;
  if (auto* queue = reporter.transmit_queue()) error = queues.bind(*queue, FI_TRANSMIT);
  if (auto* queue = reporter.receive_queue(); queue && error == 0)
    error = queues.bind(*queue, FI_RECV);
  if (error == 0 && device_cq->cq_.descriptor() >= 0)
    error = queues.watch(device_cq->cq_.descriptor());
  if (error != 0) return Failure{error};
  queues.attach(*device_cq);
  return device_cq;
}

DeviceCq::~DeviceCq() {
  queues_.detach();
  if (cq_.descriptor() >= 0) queues_.unwatch(cq_.descriptor());
}

bool DeviceCq::claim(const Demand& demand) {
  const uint32_t more =
      demand.own + (shared_users_.contains(demand.shared_queue) ? 0 : demand.shared);
  if (more > entries_ - claimed_) return false;
  ++shared_users_[demand.shared_queue];
  claimed_ += more;
  return true;
}

void DeviceCq::release(const Demand& demand) {
  claimed_ -= demand.own;
  const auto users = shared_users_.find(demand.shared_queue);
  if (--users->second != 0) return;
  shared_users_.erase(users);
  claimed_ -= demand.shared;
}

int DeviceCq::poll_device(ProgressSource& source) noexcept {
  auto& self = static_cast<DeviceCq&>(source);
  return ibv_poll_cq(self.cq_.get(), kBatch, self.wcs_.data());
}

void DeviceCq::dispatch_completions(ProgressSource& source, int count) noexcept {
  if (count < 0) return;
  auto& self = static_cast<DeviceCq&>(source);
  const ibv_wc* wc = self.wcs_.data();
  const ibv_wc* const end = wc + count;
  // Completions come in runs from one QP.
  do {
    const uint32_t qp_number = wc->qp_num;
    Qp* const qp = self.qps_.find(qp_number);
    if (qp == nullptr) [[unlikely]] {
      ++wc;
      continue;
    }
    do {
      qp->complete(*wc);
      ++wc;
    } while (wc != end && wc->qp_num == qp_number);
  } while (wc != end);
}

void DeviceCq::drain() noexcept {
  for (uint32_t polls = entries_ / kBatch + 1; polls != 0; --polls) {
    const int count = poll();
    if (count <= 0) break;
    dispatch(count);
  }
}

void DeviceCq::prepare_to_sleep() noexcept {
  if (!cq_.rearm()) queues_.keep_awake();
  drain();
}

Result<std::shared_ptr<DeviceCq>> DeviceCqs::join(const PdRef& pd, const Reporter& reporter,
                                                  const Demand& demand) {
  constexpr uint32_t kSmallest = 2048;
  constexpr uint32_t kGrowth = 4;
  const Queues queues(reporter.transmit_queue(), reporter.receive_queue());
  std::unique_lock lock(mutex_);
  std::erase_if(device_cqs_, [](const auto& entry) { return entry.second.expired(); });
  uint32_t wanted = std::max(kSmallest, 2 * (demand.own + demand.shared));
  for (const auto& [its_queues, entry] : device_cqs_) {
    std::shared_ptr<DeviceCq> device_cq = its_queues == queues ? entry.lock() : nullptr;
    if (!device_cq) continue;
    if (device_cq->claim(demand)) return device_cq;
    wanted = std::max(wanted, kGrowth * device_cq->entries());
  }
  lock.unlock();
  // Adapters round up to a power of two, and keep one entry for themselves.
  const auto most = static_cast<uint32_t>(pd.context().limits().max_cqe);
  auto device_cq = DeviceCq::create(pd, reporter, std::min(std::bit_ceil(wanted) - 1, most));
  if (!device_cq) return device_cq;
  if (!(*device_cq)->claim(demand)) {
    LV_WARN(EP_CTRL, "%s completes at most %u requests at once; ask for smaller queues",
            pd.context().name(), most);
    return Failure{-FI_ENOSPC};
  }
  // With no queue, nothing makes the next endpoint share this one's lock.
  if (queues == Queues()) return device_cq;
  lock.lock();
  device_cqs_.emplace_back(queues, *device_cq);
  return device_cq;
}

}  // namespace lazyverbs::msg
