#include "link/direct/hub.hpp"

#include <algorithm>
#include <bit>

#include "base/log.hpp"
#include "link/direct/pipe.hpp"

namespace lazyverbs::direct {

// Claims already keep the CQ from overrunning, so the send queues need no budget of their own.
Hub::Hub(const PdRef& pd, VerbsCq cq, uint32_t entries)
    : ProgressSource(poll_and_dispatch),
      cq_(std::move(cq)),
      send_commons_(pd, INT32_MAX),
      entries_(entries) {}

Result<std::shared_ptr<Hub>> Hub::create(const PdRef& pd, const Reporter& reporter,
                                         uint32_t entries) {
  auto cq = VerbsCq::create(pd, entries, reporter.can_be_waited_for());
  if (!cq) return cq.failure();
  auto hub = std::make_shared<Hub>(pd, cq.take(), entries);
  Reporter& queues = hub->queues_;
  int error = 0;
  if (auto* queue = reporter.transmit_queue()) error = queues.bind(*queue, FI_TRANSMIT);
  if (auto* queue = reporter.receive_queue(); queue && error == 0)
    error = queues.bind(*queue, FI_RECV);
  if (error == 0 && hub->cq_.descriptor() >= 0) error = queues.watch(hub->cq_.descriptor());
  if (error != 0) return Failure{error};
  queues.attach(*hub);
  return hub;
}

Hub::~Hub() {
  queues_.detach(*this);
  if (cq_.descriptor() >= 0) queues_.unwatch(cq_.descriptor());
}

bool Hub::reports_like(const Reporter& reporter) const {
  return reporter.transmit_queue() == queues_.transmit_queue() &&
         reporter.receive_queue() == queues_.receive_queue();
}

bool Hub::claim(const Demand& demand) {
  const uint32_t more =
      demand.own + (shared_users_.contains(demand.shared_queue) ? 0 : demand.shared);
  if (more > entries_ - claimed_) return false;
  ++shared_users_[demand.shared_queue];
  claimed_ += more;
  return true;
}

void Hub::release(const Demand& demand) {
  claimed_ -= demand.own;
  const auto users = shared_users_.find(demand.shared_queue);
  if (--users->second != 0) return;
  shared_users_.erase(users);
  claimed_ -= demand.shared;
}

void Hub::poll_and_dispatch(ProgressSource& source) noexcept {
  auto& hub = static_cast<Hub&>(source);
  if (const int count = hub.poll(); count > 0) hub.dispatch(count);
}

void Hub::dispatch(int count) noexcept {
  const ibv_wc* completion = completions_.data();
  const ibv_wc* const end = completion + count;
  // Completions come in runs from one QP.
  do {
    const uint32_t qp_number = completion->qp_num;
    Pipe* const pipe = pipes_.find(qp_number);
    if (pipe == nullptr) [[unlikely]] {
      ++completion;
      continue;
    }
    do {
      pipe->complete(*completion);
      ++completion;
    } while (completion != end && completion->qp_num == qp_number);
  } while (completion != end);
}

void Hub::catch_up() noexcept {
  for (uint32_t polls = entries_ / kBatch + 1; polls != 0; --polls) {
    const int count = poll();
    if (count <= 0) break;
    dispatch(count);
  }
}

void Hub::prepare_to_sleep() noexcept {
  if (!cq_.rearm()) queues_.keep_awake();
  catch_up();
}

Result<std::shared_ptr<Hub>> Hubs::join(const PdRef& pd, const Reporter& reporter,
                                        const Demand& demand) {
  constexpr uint32_t kSmallest = 2048;
  constexpr uint32_t kGrowth = 4;
  std::erase_if(hubs_, [](const std::weak_ptr<Hub>& hub) { return hub.expired(); });
  hubs_.reserve(hubs_.size() + 1);
  uint32_t wanted = std::max(kSmallest, 2 * (demand.own + demand.shared));
  for (const std::weak_ptr<Hub>& entry : hubs_) {
    std::shared_ptr<Hub> hub = entry.lock();
    if (!hub->reports_like(reporter)) continue;
    if (hub->claim(demand)) return hub;
    wanted = std::max(wanted, kGrowth * hub->entries());
  }
  // Adapters round up to a power of two, and keep one entry for themselves.
  const auto most = static_cast<uint32_t>(pd.context().limits().max_cqe);
  auto hub = Hub::create(pd, reporter, std::min(std::bit_ceil(wanted) - 1, most));
  if (!hub) return hub;
  if (!(*hub)->claim(demand)) {
    LV_WARN(EP_CTRL, "%s completes at most %u requests at once; ask for smaller queues",
            pd.context().name(), most);
    return Failure{-FI_ENOSPC};
  }
  hubs_.push_back(*hub);
  return hub;
}

}  // namespace lazyverbs::direct
