#pragma once

#include <vector>

#include "completion/waiter.hpp"

namespace lazyverbs {

// Something that produces completions when it is driven. Called under the domain's gate.
class ProgressSource {
 public:
  virtual void progress() noexcept = 0;
  // Makes its descriptors report the next event, then handles everything that came before.
  virtual void prepare_to_sleep() noexcept = 0;

 protected:
  ~ProgressSource() = default;
};

// What completion queues and counters share: reading one drives its sources, and waiting on one
// watches their descriptors.
class Sink : Immovable {
 public:
  Waiter& waiter() { return waiter_; }

  void attach(ProgressSource& source);
  void detach(ProgressSource& source);

  void progress() {
    // One source is the rule, and a loop would cost an empty poll a tenth more.
    if (sole_source_ != nullptr) [[likely]] {
      sole_source_->progress();
    } else {
      progress_all();
    }
  }
  void prepare_to_sleep();

 private:
  void progress_all();

  ProgressSource* sole_source_ = nullptr;
  std::vector<ProgressSource*> sources_;
  Waiter waiter_;
};

}  // namespace lazyverbs
