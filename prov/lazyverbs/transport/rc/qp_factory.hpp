#pragma once

#include <functional>

#include "transport/rc/shared_queues.hpp"

namespace lazyverbs::rc {

// Has the async thread make a worker's queue pairs, one at a time, while the worker goes on. An
// adapter takes about a millisecond for each, and far longer for the first. Its calls and its
// callback are under the worker's lock.
class QpFactory : Immovable {
 public:
  struct Made {
    // With the first.
    std::unique_ptr<SharedQueues> queues;
    // One that has failed is here too: destroying it cleans the CQ, which needs the worker's lock.
    QueuePair qp;
    int error = 0;
  };

  QpFactory(const IfaceParams& params, std::function<void(Made)> on_made);
  // Waits for one that is being made.
  ~QpFactory();

  bool is_busy() const { return is_busy_; }
  // Does nothing while it is busy. Without queues, it makes those too.
  void start(const SharedQueues* queues);

 private:
  int make();

  const IfaceParams& params_;
  const Executor executor_;
  const std::function<void(Made)> on_made_;
  bool is_busy_ = false;
  // These two are the async thread's from when make_ is armed until deliver_ fires.
  const SharedQueues* queues_ = nullptr;
  Made made_;
  Timer deliver_;
  Timer make_;
};

}  // namespace lazyverbs::rc
