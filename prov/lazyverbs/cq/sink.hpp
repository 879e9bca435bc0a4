#pragma once

#include <vector>

#include "cq/waiter.hpp"

namespace lazyverbs {

// Something that produces completions when it is driven. Called under the domain's lock.
class ProgressSource {
 public:
  void progress() noexcept { poll_(*this); }
  // Makes its descriptors report the next event, then handles everything that came before.
  virtual void prepare_to_sleep() noexcept = 0;

 protected:
  // Not a virtual function, so that a source can pick the one that does no more than it now needs.
  using Poll = void (*)(ProgressSource&) noexcept;

  explicit ProgressSource(Poll poll) : poll_(poll) {}
  ~ProgressSource() = default;
  void poll_with(Poll poll) { poll_ = poll; }

 private:
  Poll poll_;
};

// What completion queues and counters share: reading one drives its sources, and waiting on one
// watches their descriptors.
class Sink : Immovable {
 public:
  Waiter& waiter() { return waiter_; }

  void attach(ProgressSource& source);
  void detach(ProgressSource& source);

  void progress() { driven_->progress(); }
  void prepare_to_sleep() { all_.prepare_to_sleep(); }

 private:
  struct AllSources final : ProgressSource {
    AllSources();
    void prepare_to_sleep() noexcept override;
    std::vector<ProgressSource*> each;
  };

  void choose_driven();

  AllSources all_;
  // One source is the rule, and a loop would cost an empty poll a tenth more.
  ProgressSource* driven_ = &all_;
  Waiter waiter_;
};

}  // namespace lazyverbs
