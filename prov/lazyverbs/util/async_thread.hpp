// The async thread: it sleeps until a timer is due or a descriptor is readable, and runs the
// callback under its owner's lock. An owner that cancels under the same lock is never called again.
// While a lock is busy, its callbacks are put off and the others go on.
#pragma once

#include <pthread.h>
#include <sys/epoll.h>

#include <array>
#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <unordered_map>

#include "util/biased_lock.hpp"
#include "util/fd.hpp"
#include "util/heap.hpp"
#include "util/list.hpp"

namespace lazyverbs {

using Clock = std::chrono::steady_clock;

struct Executor;

class AsyncThread : Immovable {
 public:
  AsyncThread() = default;
  ~AsyncThread() { stop(); }

  // Starts the thread unless it runs. Timers fire only afterwards.
  [[nodiscard]] int start();
  // Joins the thread. The caller holds no lock.
  void stop();

 private:
  friend class Timer;
  friend class FdHandler;

  struct Task : HeapNode {
    Task(const Executor& executor, std::function<void()> work);
    bool operator<(const Task& other) const { return due < other.due; }

    // A handler's descriptor, while the task waits among the timers for its lock.
    int paused_fd = -1;
    // What that handler waits for.
    uint32_t events = 0;
    AsyncThread& async_thread;
    std::shared_ptr<BiasedLock> owner_lock;
    std::function<void()> callback;
    Clock::time_point due;
  };
  // Leaves a task that is about to run, or is running, for the async thread to delete.
  struct Retire {
    void operator()(Task* task) const;
  };
  using OwnedTask = std::unique_ptr<Task, Retire>;

  void run();
  bool try_acquire(const std::shared_ptr<BiasedLock>& owner_lock);
  void release();
  void run_due_timers();
  void run_handler(int fd);
  std::optional<Clock::duration> time_to_sleep();
  int wait_for_events(std::span<epoll_event> events);
  // These need the mutex, which execute() gives up meanwhile.
  void execute(Task& task, int fd, std::unique_lock<std::mutex>& lock);
  void put_off(Task& task, int fd);
  void withdraw(Task& task);

  std::mutex mutex_;
  // It has room for every task, so arming cannot fail.
  Heap<Task> timers_;
  size_t tasks_ = 0;
  std::unordered_map<int, Task*> handlers_;
  // The task that the thread has picked, and whether it is still wanted once the lock is held.
  const Task* chosen_ = nullptr;
  bool is_still_wanted_ = false;
  bool is_retired_ = false;
  // The async thread's own. Taking a lock can mean a barrier, so tasks in a row share one turn.
  std::shared_ptr<BiasedLock> held_lock_;
  std::optional<BiasedLock::TryGuard> guard_;
  // Those found busy since the thread last slept. It only saves trying them for each task.
  std::array<const BiasedLock*, 8> busy_locks_{};
  size_t busy_count_ = 0;
  unsigned tasks_in_turn_ = 0;
  Fd epoll_;
  Fd wakeup_;
  std::optional<pthread_t> thread_;
  Clock::time_point sleeping_until_ = Clock::time_point::min();
  bool stopping_ = false;
};

// Where an object's background work runs: on the async thread, under this lock.
struct Executor {
  AsyncThread& async_thread;
  std::shared_ptr<BiasedLock> lock = std::make_shared<BiasedLock>();
};

// Destroy and cancel it under the lock; arming is safe from anywhere. The callback may destroy it.
class Timer : Immovable {
 public:
  Timer(const Executor& executor, std::function<void()> callback);
  ~Timer() { cancel(); }

  // Replaces any earlier time.
  void arm(Clock::duration delay);
  void cancel();

 private:
  AsyncThread::OwnedTask task_;
};

// Calls back for as long as a descriptor is ready. Destroy it under the lock, and before the
// descriptor is closed.
class FdHandler : Immovable {
 public:
  enum class When : uint8_t { Readable, Writable };

  static Result<std::unique_ptr<FdHandler>> create(const Executor& executor, int fd,
                                                   std::function<void()> callback,
                                                   When when = When::Readable);
  ~FdHandler();

 private:
  FdHandler(AsyncThread::OwnedTask task, int fd) : task_(std::move(task)), fd_(fd) {}

  AsyncThread::OwnedTask task_;
  int fd_;
};

}  // namespace lazyverbs
