#pragma once

#include <vector>

#include "rdm/worker.hpp"

namespace lazyverbs {

// Receives that a message to any of several workers may fill. Each completes in the queue of the
// worker that took the message. They all have one lock, which every call here needs.
class SharedReceives : Immovable {
 public:
  // `reporter` hears of cancellations, if it has a receive queue. Otherwise a worker's does.
  explicit SharedReceives(Reporter& reporter)
      : reporter_(reporter), receives_(reporter, false, &posted_) {}

  // For the workers' parameters.
  SharedPosted& posted() { return posted_; }
  void add(Worker& worker) { workers_.push_back(&worker); }
  void remove(Worker& worker) { std::erase(workers_, &worker); }

  // The pattern names no source. It gives a libfabric result.
  int receive(const RecvArgs& args);
  void cancel(const void* context);

 private:
  void post(const RecvArgs& args);
  int peek_or_claim(const RecvArgs& args);

  Reporter& reporter_;
  SharedPosted posted_;
  PostedReceives receives_;
  std::vector<Worker*> workers_;
};

}  // namespace lazyverbs
