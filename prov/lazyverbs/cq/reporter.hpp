#pragma once

#include <array>
#include <vector>

#include "cq/completion_queue.hpp"
#include "cq/counter.hpp"
#include "cq/region_counters.hpp"

namespace lazyverbs {

// The queues and counters bound to one endpoint, and the rules for which of them hears of what.
class Reporter : Immovable {
 public:
  static constexpr uint64_t kCountable =
      FI_SEND | FI_RECV | FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE;

  // Both take the flags of fi_ep_bind, and refuse a second binding for the same events.
  [[nodiscard]] int bind(CompletionQueue& queue, uint64_t flags);
  [[nodiscard]] int bind(Counter& counter, uint64_t flags);
  // Call it before attach() and watch().
  void bind(RegionCounters& counters) { region_counters_ = &counters; }

  // Replaces the bindings of one direction, FI_TRANSMIT or FI_RECV, with the other's. That works
  // also after attach() and watch(). A failure changes nothing.
  [[nodiscard]] int rebind(uint64_t direction, const Reporter& other) noexcept;

  CompletionQueue* transmit_queue() const { return transmit_; }
  CompletionQueue* receive_queue() const { return receive_; }
  bool counts(uint64_t events) const { return (counted_ & events) != 0; }

  // FI_COMPLETION if an operation with these flags gets an entry when it succeeds.
  uint64_t transmit_completion(uint64_t flags) const {
    return (flags | transmit_always_) & transmit_possible_;
  }
  uint64_t receive_completion(uint64_t flags) const {
    return (flags | receive_always_) & receive_possible_;
  }

  // `flags` are those of the entry, plus FI_COMPLETION if success is to be reported.
  void transmitted(void* context, uint64_t flags) {
    if ((flags & FI_COMPLETION) != 0) [[likely]]
      transmit_->push({context, flags & ~FI_COMPLETION, 0, nullptr, 0, 0});
    if (counted_ != 0) [[unlikely]]
      count(flags, 0);
  }
  void transmit_failed(void* context, uint64_t flags, int error, int device_status = 0);
  void received(CqEntry entry, fi_addr_t source);
  void receive_failed(CqError failure);
  void count(uint64_t flags, int error);

  bool can_be_waited_for() const;
  // It has at most one source.
  void attach(ProgressSource& source);
  void detach();
  // Makes those who wait on any of the sinks wake for `fd` too.
  [[nodiscard]] int watch(int fd);
  void unwatch(int fd);
  void keep_awake();

 private:
  static constexpr std::array<uint64_t, 6> kEvents = {FI_SEND,  FI_RECV,        FI_READ,
                                                      FI_WRITE, FI_REMOTE_READ, FI_REMOTE_WRITE};
  template <class Visit>
  void for_each_sink(Visit visit) const;
  void copy_bindings(uint64_t direction, const Reporter& other);
  // Takes the source and the descriptors from those of `other`'s sinks that are not ours.
  void leave_sinks_of(const Reporter& other);

  CompletionQueue* transmit_ = nullptr;
  CompletionQueue* receive_ = nullptr;
  uint64_t counted_ = 0;
  uint64_t transmit_always_ = 0;
  uint64_t transmit_possible_ = 0;
  uint64_t receive_always_ = 0;
  uint64_t receive_possible_ = 0;
  std::array<Counter*, kEvents.size()> counters_{};
  RegionCounters* region_counters_ = nullptr;
  ProgressSource* source_ = nullptr;
  std::vector<int> watched_;
};

}  // namespace lazyverbs
