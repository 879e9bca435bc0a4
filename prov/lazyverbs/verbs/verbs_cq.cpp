#include "verbs/verbs_cq.hpp"

namespace lazyverbs {

Result<VerbsCq> VerbsCq::create(const PdRef& pd, uint32_t entries, Arming arming,
                                const ThreadDomain* thread_domain) {
  const Context& context = pd.context();
  VerbsCq queue;
  queue.pd_ = pd;
  queue.counted_ = pd.context().count_cq();
  if (arming != Arming::None) {
    queue.channel_.reset(ibv_create_comp_channel(context.verbs()));
    if (!queue.channel_) {
      return Failure{report_refusal(context.name(), "a completion channel", errno)};
    }
    if (const int error = make_nonblocking(queue.descriptor())) return Failure{error};
  }
  if (thread_domain != nullptr) {
    ibv_cq_init_attr_ex wanted{};
    wanted.cqe = entries;
    wanted.channel = queue.channel_.get();
    wanted.wc_flags = kPolledFields;
    wanted.comp_mask = IBV_CQ_INIT_ATTR_MASK_FLAGS;
    wanted.flags = IBV_CREATE_CQ_ATTR_SINGLE_THREADED;
    queue.cq_.reset(ibv_cq_ex_to_cq(ibv_create_cq_ex(context.verbs(), &wanted)));
  }
  queue.is_extended_ = queue.cq_ != nullptr;
  if (!queue.is_extended_) {
    queue.cq_.reset(ibv_create_cq(context.verbs(), static_cast<int>(entries), nullptr,
                                  queue.channel_.get(), 0));
  }
  if (!queue.cq_) return Failure{report_refusal(context.name(), "a completion queue", errno)};
  if (const int error =
          queue.channel_ ? ibv_req_notify_cq(queue.get(), arming == Arming::Solicited) : 0) {
    return Failure{report_refusal(context.name(), "to arm a completion queue", error)};
  }
  queue.arming_ = arming;
  return queue;
}

void VerbsCq::take_event() {
  ibv_cq* source = nullptr;
  void* unused = nullptr;
  if (ibv_get_cq_event(channel_.get(), &source, &unused) != 0) return;
  ibv_ack_cq_events(source, 1);
  arming_ = Arming::None;
}

bool VerbsCq::rearm(Arming wanted) {
  if (!channel_) return true;
  take_event();
  if (arming_ >= wanted) return true;
  const int error = ibv_req_notify_cq(get(), wanted == Arming::Solicited);
  if (error == 0) arming_ = wanted;
  if (error != 0 && !is_deaf_) {
    report_refusal(pd_.context().name(), "to arm a completion queue", error);
  }
  is_deaf_ = error != 0;
  return !is_deaf_;
}

}  // namespace lazyverbs
