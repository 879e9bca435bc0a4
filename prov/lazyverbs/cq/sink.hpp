#pragma once

#include <vector>

#include "cq/waiter.hpp"

namespace lazyverbs {

// Something that produces completions when it is driven. Called under the worker's lock.
class ProgressSource {
 public:
  // The two halves of progress(), so that a poll that finds nothing costs its caller little. What
  // poll() gives, unless that is zero, must go to dispatch() at once.
  int poll() noexcept { return steps_.poll(*this); }
  void dispatch(int found) noexcept { steps_.dispatch(*this, found); }
  void progress() noexcept {
    if (const int found = poll()) dispatch(found);
  }
  // Makes its descriptors report the next event, then handles everything that came before.
  virtual void prepare_to_sleep() noexcept = 0;

 protected:
  // Not virtual functions, so that a source can pick those that do no more than it now needs.
  struct Steps {
    int (*poll)(ProgressSource&) noexcept;
    void (*dispatch)(ProgressSource&, int found) noexcept;
  };
  // For a source that does everything in its dispatch.
  static int always_dispatch(ProgressSource& /*source*/) noexcept { return 1; }

  explicit ProgressSource(Steps steps) : steps_(steps) {}
  ~ProgressSource() = default;
  void progress_with(Steps steps) { steps_ = steps; }

 private:
  Steps steps_;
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

 protected:
  ProgressSource& driven() const { return *driven_; }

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
