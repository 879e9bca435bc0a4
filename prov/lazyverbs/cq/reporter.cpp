#include "cq/reporter.hpp"

#include "util/log.hpp"

namespace lazyverbs {

template <class Visit>
void Reporter::for_each_sink(Visit visit) const {
  if (transmit_ != nullptr) visit(*transmit_);
  if (receive_ != nullptr) visit(*receive_);
  for (Counter* counter : counters_) {
    if (counter != nullptr) visit(*counter);
  }
  if (region_counters_ == nullptr) return;
  for (Counter* counter : region_counters_->counters()) visit(*counter);
}

int Reporter::bind(CompletionQueue& queue, uint64_t flags) {
  const bool transmit = (flags & FI_TRANSMIT) != 0;
  const bool receive = (flags & FI_RECV) != 0;
  if ((flags & ~(FI_TRANSMIT | FI_RECV | FI_SELECTIVE_COMPLETION)) != 0 || !(transmit || receive)) {
    LV_WARN(EP_CTRL,
            "bad flags for a completion queue; give FI_TRANSMIT or FI_RECV or both, and "
            "optionally FI_SELECTIVE_COMPLETION");
    return -FI_EBADFLAGS;
  }
  if ((transmit && transmit_ != nullptr) || (receive && receive_ != nullptr)) {
    LV_WARN(EP_CTRL, "that direction already has a completion queue; bind each only once");
    return -FI_EINVAL;
  }
  const uint64_t always = (flags & FI_SELECTIVE_COMPLETION) != 0 ? 0 : FI_COMPLETION;
  if (transmit) {
    transmit_ = &queue;
    transmit_always_ = always;
    transmit_possible_ = FI_COMPLETION;
  }
  if (receive) {
    receive_ = &queue;
    receive_always_ = always;
    receive_possible_ = FI_COMPLETION;
  }
  return 0;
}

int Reporter::bind(Counter& counter, uint64_t flags) {
  if ((flags & ~kCountable) != 0 || flags == 0) {
    LV_WARN(EP_CTRL,
            "bad flags for a counter; give any of FI_SEND, FI_RECV, FI_READ, FI_WRITE, "
            "FI_REMOTE_READ and FI_REMOTE_WRITE");
    return -FI_EBADFLAGS;
  }
  if (counts(flags)) {
    LV_WARN(EP_CTRL, "those operations already have a counter; bind each kind only once");
    return -FI_EINVAL;
  }
  counted_ |= flags;
  for (size_t i = 0; i < kEvents.size(); ++i) {
    if ((flags & kEvents[i]) != 0) counters_[i] = &counter;
  }
  return 0;
}

void Reporter::copy_bindings(uint64_t direction, const Reporter& other) {
  constexpr uint64_t kOfTransmit = FI_SEND | FI_READ | FI_WRITE;
  const uint64_t events = direction == FI_TRANSMIT ? kOfTransmit : kCountable & ~kOfTransmit;
  if (direction == FI_TRANSMIT) {
    transmit_ = other.transmit_;
    transmit_always_ = other.transmit_always_;
    transmit_possible_ = other.transmit_possible_;
  } else {
    receive_ = other.receive_;
    receive_always_ = other.receive_always_;
    receive_possible_ = other.receive_possible_;
  }
  counted_ = (counted_ & ~events) | (other.counted_ & events);
  for (size_t i = 0; i < kEvents.size(); ++i) {
    if ((events & kEvents[i]) != 0) counters_[i] = other.counters_[i];
  }
}

void Reporter::leave_sinks_of(const Reporter& other) {
  other.for_each_sink([&](Sink& theirs) {
    bool is_ours = false;
    for_each_sink([&](const Sink& ours) { is_ours = is_ours || &ours == &theirs; });
    if (is_ours) return;
    if (source_ != nullptr) theirs.detach(*source_);
    for (const int fd : watched_) theirs.waiter().unwatch(fd);
  });
}

int Reporter::rebind(uint64_t direction, const Reporter& other) noexcept {
  Reporter before;
  before.copy_bindings(direction, *this);
  Reporter added;
  added.copy_bindings(direction, other);
  const int error = without_exceptions([&] {
    int refusal = 0;
    added.for_each_sink([&](Sink& sink) {
      if (source_ != nullptr) sink.attach(*source_);
      for (const int fd : watched_) refusal = refusal != 0 ? refusal : sink.waiter().watch(fd);
      // A thread that sleeps on it has armed none of those.
      if (source_ != nullptr) sink.waiter().keep_awake();
    });
    return refusal;
  });
  if (error == 0) copy_bindings(direction, other);
  leave_sinks_of(error == 0 ? before : added);
  return error;
}

void Reporter::count(uint64_t flags, int error) {
  for (size_t i = 0; i < kEvents.size(); ++i) {
    if ((flags & counted_ & kEvents[i]) != 0) counters_[i]->count(error);
  }
}

void Reporter::transmit_failed(void* context, uint64_t flags, int error, int device_status) {
  if (transmit_ != nullptr) {
    transmit_->push_error({.entry = {context, flags & ~FI_COMPLETION, 0, nullptr, 0, 0},
                           .error = error,
                           .device_status = device_status});
  }
  count(flags, error);
}

void Reporter::received(CqEntry entry, fi_addr_t source) {
  const bool wanted = (entry.flags & FI_COMPLETION) != 0 && receive_ != nullptr;
  entry.flags &= ~FI_COMPLETION;
  if (wanted) receive_->push(entry, source);
  if (counted_ != 0) count(entry.flags, 0);
}

void Reporter::receive_failed(CqError failure) {
  failure.entry.flags &= ~FI_COMPLETION;
  if (receive_ != nullptr) receive_->push_error(failure);
  count(failure.entry.flags, failure.error);
}

bool Reporter::can_be_waited_for() const {
  // A region's counter may be bound at any time.
  bool any = region_counters_ != nullptr;
  for_each_sink([&](Sink& sink) { any = any || sink.waiter().is_open(); });
  return any;
}

void Reporter::attach(ProgressSource& source) {
  source_ = &source;
  if (region_counters_ != nullptr) region_counters_->add_source(source);
  for_each_sink([&](Sink& sink) { sink.attach(source); });
}

void Reporter::detach() {
  if (source_ == nullptr) return;
  ProgressSource& source = *std::exchange(source_, nullptr);
  if (region_counters_ != nullptr) region_counters_->remove_source(source);
  for_each_sink([&](Sink& sink) { sink.detach(source); });
}

int Reporter::watch(int fd) {
  int error = without_exceptions([&] {
    watched_.push_back(fd);
    if (region_counters_ != nullptr) region_counters_->add_descriptor(fd);
    return 0;
  });
  for_each_sink([&](Sink& sink) { error = error != 0 ? error : sink.waiter().watch(fd); });
  if (error != 0) unwatch(fd);
  return error;
}

void Reporter::unwatch(int fd) {
  std::erase(watched_, fd);
  if (region_counters_ != nullptr) region_counters_->remove_descriptor(fd);
  for_each_sink([&](Sink& sink) { sink.waiter().unwatch(fd); });
}

void Reporter::keep_awake() {
  for_each_sink([](Sink& sink) { sink.waiter().keep_awake(); });
}

}  // namespace lazyverbs
