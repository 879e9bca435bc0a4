// Ways to control who makes progress while a test waits.
#pragma once

#include <atomic>
#include <thread>

#include "fabric/onesided/support/region.hpp"

namespace onesided {

// For showing that something does not happen, without a clock: the node makes many round trips to
// a third one, in which time anything that is free to complete will.
void let_traffic_pass(Node& node);

// While this lives, the test makes no call on the node.
class Pause {
 public:
  explicit Pause(Node& node) : node_(node) { node_.set_polling(Polling::Paused); }
  Pause(const Pause&) = delete;
  Pause& operator=(const Pause&) = delete;
  ~Pause() { node_.set_polling(Polling::Read); }

 private:
  Node& node_;
};

// Hands a node's progress to another thread, so that this one can block. Reads no completion.
class Background {
 public:
  explicit Background(Node& node);
  ~Background();

 private:
  Pause pause_;
  std::atomic<bool> is_over_ = false;
  std::thread thread_;
};

// Runs the body on so many threads at once, and polls this thread's nodes until all have ended.
void run_threads(size_t count, Callback<void(size_t)> body);

// Where threads wait for each other, each polling its nodes. Serves once.
class Meeting {
 public:
  explicit Meeting(size_t count) : missing_(count) {}
  void attend(Where where = Where::current());

 private:
  std::atomic<size_t> missing_;
};

}  // namespace onesided
