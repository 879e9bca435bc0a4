// The service thread: it sleeps until a timer is due or a descriptor is readable, and runs the
// callback under its owner's gate. An owner that cancels under the same gate is never called again.
#pragma once

#include <pthread.h>

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <unordered_map>

#include "base/descriptor.hpp"
#include "base/gate.hpp"
#include "base/heap.hpp"
#include "base/list.hpp"

namespace lazyverbs {

using Clock = std::chrono::steady_clock;

struct Executor;

class Reactor : Immovable {
 public:
  Reactor() = default;
  ~Reactor() { stop(); }

  // Starts the thread unless it runs. Timers fire only afterwards.
  [[nodiscard]] int start();
  // Joins the thread. The caller holds no gate.
  void stop();

 private:
  friend class Timer;
  friend class Watch;

  struct Task : HeapNode {
    Task(const Executor& executor, std::function<void()> work);
    bool operator<(const Task& other) const { return due < other.due; }

    Reactor& reactor;
    std::shared_ptr<Gate> gate;
    std::function<void()> callback;
    Clock::time_point due;
  };
  // Leaves a task that is about to run, or is running, for the service thread to delete.
  struct Retire {
    void operator()(Task* task) const;
  };
  using OwnedTask = std::unique_ptr<Task, Retire>;

  void run();
  void hold(const std::shared_ptr<Gate>& gate);
  void let_go();
  void run_due_timers();
  void run_watch(int fd);
  int milliseconds_to_sleep();
  // These need the mutex, which execute() gives up meanwhile.
  void execute(Task& task, std::unique_lock<std::mutex>& lock);
  void withdraw(Task& task);

  std::mutex mutex_;
  // It has room for every task, so arming cannot fail.
  Heap<Task> timers_;
  size_t tasks_ = 0;
  std::unordered_map<int, Task*> watches_;
  // The task that the thread has picked, and whether it is still wanted once the gate is held.
  const Task* chosen_ = nullptr;
  bool is_still_wanted_ = false;
  bool is_retired_ = false;
  // The service thread's own. Taking a gate can mean waiting for its holder to be scheduled, so
  // tasks in a row share one turn.
  std::shared_ptr<Gate> held_gate_;
  std::optional<Gate::Hold> hold_;
  unsigned tasks_in_turn_ = 0;
  Descriptor epoll_;
  Descriptor wakeup_;
  std::optional<pthread_t> thread_;
  Clock::time_point sleeping_until_ = Clock::time_point::min();
  bool stopping_ = false;
};

// Where an object's background work runs: on the service thread, under this gate.
struct Executor {
  Reactor& reactor;
  std::shared_ptr<Gate> gate;
};

// Destroy and cancel it under the gate; arming is safe from anywhere. The callback may destroy it.
class Timer : Immovable {
 public:
  Timer(const Executor& executor, std::function<void()> callback);
  ~Timer() { cancel(); }

  // Replaces any earlier time.
  void arm(Clock::duration delay);
  void cancel();

 private:
  Reactor::OwnedTask task_;
};

// Calls back for as long as a descriptor is readable. Destroy it under the gate, and before the
// descriptor is closed.
class Watch : Immovable {
 public:
  static Result<std::unique_ptr<Watch>> create(const Executor& executor, int fd,
                                               std::function<void()> callback);
  ~Watch();

 private:
  Watch(Reactor::OwnedTask task, int fd) : task_(std::move(task)), fd_(fd) {}

  Reactor::OwnedTask task_;
  int fd_;
};

}  // namespace lazyverbs
