#include "transport/rc/shared_queues.hpp"

#include "util/settings.hpp"

namespace lazyverbs::rc {
namespace {

// One less than a power of two, because adapters round up and keep one entry for themselves.
constexpr uint32_t kSendEntries = 7167;
constexpr uint32_t kOwnReceiveEntries = 25600;
constexpr uint32_t kInitialReceiveBuffers = 256;
// For all of a process's workers together.
constexpr size_t kAllInitialReceiveBuffers = 1024;

uint32_t as_count(int limit) { return static_cast<uint32_t>(std::max(limit, 0)); }

}  // namespace

SharedQueues::Staging::Staging(PostSend for_sends, PostSend for_writes)
    : post_send(for_sends), post_write(for_writes) {
  part.addr = reinterpret_cast<uintptr_t>(packet.data());
  request.sg_list = &part;
  request.num_sge = 1;
  request.opcode = IBV_WR_SEND;
  logged.sg_list = &logged_part;
  logged.num_sge = 1;
  logged.opcode = IBV_WR_SEND;
  write.sg_list = &written_part;
  write.num_sge = 1;
  write.opcode = IBV_WR_RDMA_WRITE;
}

SharedQueues::SharedQueues(const IfaceParams& params, PdRef pd, uint32_t send_entries)
    : params_(params),
      pd_(std::move(pd)),
      thread_domain_(ThreadDomain::create(pd_)),
      staging_(pd_.context().verbs()->ops.post_send, pd_.context().verbs()->ops.post_send),
      tx_resources_(pd_, send_entries, params.buffers, &pass_on_timer_),
      send_entries_(send_entries),
      low_water_timer_(params.executor,
                       [this] { srq_&& pd_.context().has_events() ? on_low_water() : look_in(); }),
      rearm_timer_(
          params.executor,
          [this] { params_.automatic_progress ? progress_automatically() : arm_for_solicited(); }),
      pass_on_timer_(params.executor, [this] { tx_resources_.bounce.pass_on_spare(); }) {}

SharedQueues::~SharedQueues() {
  if (is_watched_) params_.reporter.unwatch(cq_.descriptor());
}

Result<std::unique_ptr<SharedQueues>> SharedQueues::create(const IfaceParams& params) {
  auto pd = params.protection_domain.acquire();
  if (!pd) return pd.failure();
  const Context& context = pd->context();
  auto port = pd->query_port();
  if (!port) return port.failure();
  const uint32_t send_entries = std::min(kSendEntries, as_count(context.limits().max_cqe) / 2);
  std::unique_ptr<SharedQueues> queues(new SharedQueues(params, pd.take(), send_entries));
  queues->max_transfer_ = std::max<size_t>(
      std::min<uint64_t>(port->max_msg_sz, context.limits().max_mr_size), kMaxPacketPayload);
  int error = queues->create_srq();
  if (error == 0) error = queues->create_cq();
  if (error == 0 && queues->is_iwarp()) error = queues->create_scratch();
  if (error == 0) error = queues->tx_resources_.bounce.open(queues->starts_small());
  if (auto& targets = queues->tx_resources_.read_targets; targets && error == 0)
    error = targets->open();
  if (error != 0) return Failure{error};
  return queues;
}

int SharedQueues::create_srq() {
  const ibv_device_attr& limits = pd_.context().limits();
  const uint32_t room = as_count(limits.max_cqe) - send_entries_;
  if (limits.max_srq <= 0 || is_iwarp() ||
      std::min(as_count(limits.max_srq_wr), room) < kInitialReceiveBuffers) {
    receive_entries_ = std::min(kOwnReceiveEntries, room);
    return 0;
  }
  // Under a low `ulimit -l`, most of it is left to the application.
  const size_t affordable =
      std::max<size_t>(lockable_memory() / 4 / kMaxPacket, kInitialReceiveBuffers);
  receive_entries_ =
      std::min({static_cast<uint32_t>(std::min(settings().max_receive_buffers, affordable)),
                as_count(limits.max_srq_wr), room});
  ibv_srq_init_attr wanted{.srq_context = nullptr, .attr = {receive_entries_, 1, 0}};
  srq_ = {pd_, ibv_create_srq(thread_domain_ ? thread_domain_->pd() : pd_.get(), &wanted)};
  if (!srq_) return report_refusal(pd_.context().name(), "a shared receive queue", errno);
  const BufferBudget& budget = params_.buffers.budget();
  const auto share = static_cast<uint32_t>(budget.share_of(kAllInitialReceiveBuffers));
  ReceiveQueue& receives = shared_receives_.emplace(pd_, params_.buffers, srq_.get());
  if (starts_small()) return receives.add_buffers(2 * BufferBudget::kLeastReceives, 0);
  return receives.add_buffers(
      budget.workers() == 1 ? kInitialReceiveBuffers : BufferBudget::kLeastReceives,
      std::min(share, kInitialReceiveBuffers));
}

int SharedQueues::create_cq() {
  const bool waitable = params_.is_waited_for;
  using enum VerbsCq::Arming;
  const VerbsCq::Arming arming = waitable || is_iwarp()                              ? All
                                 : params_.is_rma_target || params_.rails != nullptr ? Solicited
                                                                                     : None;
  auto cq = VerbsCq::create(pd_, cq_entries(), arming, thread_domain());
  if (!cq) return cq.error();
  cq_ = cq.take();
  return 0;
}

int SharedQueues::create_scratch() {
  auto buffer = RegisteredBuffer::create(pd_, 1, RegisteredBuffer::Use::Scratch);
  if (buffer) scratch_ = buffer.take();
  return buffer.error();
}

QueuePairShape SharedQueues::shape_of_qps() const {
  return {.send_cq = cq_.get(),
          .receive_cq = cq_.get(),
          .srq = srq(),
          .sends = std::min(kSendDepth, as_count(pd_.context().limits().max_qp_wr)),
          .receives = srq_ ? 0 : kOwnReceiveDepth,
          .send_parts = gathers() ? 2U : 1U,
          .receive_parts = srq_ ? 0U : 1U,
          .thread_domain = thread_domain()};
}

int SharedQueues::attach() {
  if (srq_) {
    srq_events_.emplace(pd_.context(), srq_.get(), low_water_timer_);
    arm_low_water_event();
  }
  if (srq_ ? !pd_.context().has_events() : !is_iwarp()) low_water_timer_.arm({});
  if (!params_.automatic_progress) {
    is_watched_ = params_.is_waited_for;
    return is_watched_ ? params_.reporter.watch(cq_.descriptor()) : 0;
  }
  auto watch =
      FdHandler::create(params_.executor, cq_.descriptor(), [this] { progress_automatically(); });
  if (!watch) return watch.error();
  cq_handler_ = watch.take();
  return 0;
}

void SharedQueues::begin_batch() {
  if (!batch_) batch_ = std::make_unique<Batch>(tx_resources().has_dropped_requests);
  tx_resources_.batch = batch_.get();
}

void SharedQueues::rearm() {
  if (!params_.is_waited_for || cq_.rearm()) return;
  if (params_.automatic_progress) {
    rearm_timer_.arm(std::chrono::milliseconds(1));
  } else {
    params_.reporter.keep_awake();
  }
}

void SharedQueues::progress_automatically() {
  rearm();
  params_.events.drain();
}

void SharedQueues::expect_solicited() noexcept {
  if (!params_.automatic_progress && cq_.descriptor() >= 0) rearm_timer_.arm({});
}

void SharedQueues::arm_for_solicited() {
  using namespace std::chrono_literals;
  if (!cq_handler_) {
    without_exceptions([this] {
      auto handler =
          FdHandler::create(params_.executor, cq_.descriptor(), [this] { on_solicited(); });
      if (handler) cq_handler_ = handler.take();
      return 0;
    });
  }
  if (!cq_handler_ || !cq_.rearm(async_arming())) rearm_timer_.arm(10ms);
  drain_for_solicited();
}

// If the application was quicker, it is polling, and each further interrupt would only slow it.
void SharedQueues::on_solicited() {
  using namespace std::chrono_literals;
  cq_.take_event();
  const uint64_t uses_before = uses_;
  drain_for_solicited();
  uses_ == uses_before ? rearm_timer_.arm(1ms) : arm_for_solicited();
}

void SharedQueues::drain_for_solicited() {
  params_.events.drain();
  // We may have taken the event that a sleeper had armed. It arms again once it is awake.
  if (cq_.arming() != VerbsCq::Arming::All) params_.reporter.keep_awake();
}

bool SharedQueues::claim_own_receives() {
  if (claimed_receives_ + entries_of_qp() > receive_entries_) {
    LV_WARN(EP_CTRL,
            "%s works without a shared receive queue, and so serves at most %u peers for each "
            "endpoint; "
            "spread them over more endpoints",
            pd_.context().name(), receive_entries_ / entries_of_qp());
    return false;
  }
  claimed_receives_ += entries_of_qp();
  return true;
}

// For when no event says that a receive queue runs low.
void SharedQueues::look_in() {
  using namespace std::chrono_literals;
  const uint64_t uses_before = uses_;
  params_.events.drain();
  low_water_timer_.arm(uses_ != uses_before ? 1ms : 250ms);
}

void SharedQueues::arm_low_water_event() {
  if (!shared_receives_) return;
  ibv_srq_attr attributes{.max_wr = 0, .max_sge = 0, .srq_limit = shared_receives_->batch()};
  // A device without the event only makes senders wait for our next poll.
  ibv_modify_srq(srq_.get(), &attributes, IBV_SRQ_LIMIT);
}

// Packets come faster than the application polls, or it is busy computing. Either way its senders
// should not stall.
void SharedQueues::on_low_water() {
  if (!shared_receives_ || !srq_events_ || !srq_events_->take(IBV_EVENT_SRQ_LIMIT_REACHED)) return;
  const uint32_t size = shared_receives_->size();
  if (size < receive_entries_ &&
      shared_receives_->add_buffers(0, std::min(size, receive_entries_ - size)) != 0) {
    receive_entries_ = shared_receives_->size();
  }
  // Armed first: a queue that empties meanwhile would otherwise never raise the event again.
  arm_low_water_event();
  params_.events.drain();
}

}  // namespace lazyverbs::rc
