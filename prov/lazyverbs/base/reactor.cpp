#include "base/reactor.hpp"

#include <sys/epoll.h>
#include <sys/eventfd.h>

#include <algorithm>
#include <array>
#include <exception>
#include <span>

#include "base/log.hpp"
#include "base/thread.hpp"

namespace lazyverbs {
namespace {

int add_to_epoll(const Descriptor& epoll, int fd) {
  epoll_event event{.events = EPOLLIN, .data = {.fd = fd}};
  return epoll_ctl(epoll.get(), EPOLL_CTL_ADD, fd, &event) == 0 ? 0 : last_error();
}

}  // namespace

int Reactor::start() {
  const std::lock_guard lock(mutex_);
  if (thread_) return 0;
  epoll_ = Descriptor(epoll_create1(EPOLL_CLOEXEC));
  if (epoll_) wakeup_ = Descriptor(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
  const int error = epoll_ && wakeup_ ? add_to_epoll(epoll_, wakeup_.get()) : last_error();
  if (error != 0) {
    LV_WARN(FABRIC, "cannot start the service thread: %s; %s", describe(error),
            remedy_for_resource(error).c_str());
    return error;
  }
  const auto body = [](void* reactor) -> void* {
    static_cast<Reactor*>(reactor)->run();
    return nullptr;
  };
  auto thread = spawn_thread("lazyverbs", body, this);
  if (!thread) return thread.error();
  thread_ = *thread;
  return 0;
}

void Reactor::stop() {
  std::unique_lock lock(mutex_);
  if (!thread_ || stopping_) return;
  stopping_ = true;
  raise_event(wakeup_);
  const pthread_t thread = *thread_;
  lock.unlock();
  pthread_join(thread, nullptr);
}

void Reactor::run() {
  std::array<epoll_event, 64> events{};
  for (;;) {
    run_due_timers();
    let_go();
    const int ready = epoll_wait(epoll_.get(), events.data(), static_cast<int>(events.size()),
                                 milliseconds_to_sleep());
    {
      const std::lock_guard lock(mutex_);
      if (stopping_) return;
      sleeping_until_ = Clock::time_point::min();
    }
    for (int i = 0; i < ready; ++i) {
      const int fd = events[static_cast<size_t>(i)].data.fd;
      if (fd == wakeup_.get()) {
        clear_event(wakeup_);
      } else {
        run_watch(fd);
      }
    }
  }
}

int Reactor::milliseconds_to_sleep() {
  const std::lock_guard lock(mutex_);
  // Its event may have been cleared along with an earlier one.
  if (stopping_) return 0;
  if (timers_.empty()) {
    sleeping_until_ = Clock::time_point::max();
    return -1;
  }
  sleeping_until_ = timers_.front().due;
  const auto left = std::chrono::ceil<std::chrono::milliseconds>(sleeping_until_ - Clock::now());
  return static_cast<int>(std::clamp<int64_t>(left.count(), 0, INT32_MAX));
}

void Reactor::run_due_timers() {
  // Reading the clock once keeps a timer that re-arms itself from starving the descriptors.
  const Clock::time_point now = Clock::now();
  std::unique_lock lock(mutex_);
  while (!timers_.empty() && timers_.front().due <= now) {
    Task& task = timers_.front();
    timers_.erase(task);
    execute(task, lock);
  }
}

void Reactor::run_watch(int fd) {
  std::unique_lock lock(mutex_);
  if (const auto found = watches_.find(fd); found != watches_.end()) execute(*found->second, lock);
}

void Reactor::hold(const std::shared_ptr<Gate>& gate) {
  constexpr unsigned kTasksPerTurn = 32;
  if (gate == held_gate_ && ++tasks_in_turn_ < kTasksPerTurn) return;
  let_go();
  held_gate_ = gate;
  hold_.emplace(*gate);
  tasks_in_turn_ = 0;
}

void Reactor::let_go() {
  hold_.reset();
  held_gate_.reset();
}

void Reactor::execute(Task& task, std::unique_lock<std::mutex>& lock) {
  chosen_ = &task;
  is_still_wanted_ = true;
  lock.unlock();
  try {
    hold(task.gate);
    lock.lock();
    const bool is_wanted = is_still_wanted_;
    lock.unlock();
    if (is_wanted) task.callback();
  } catch (const std::exception& exception) {
    LV_WARN(FABRIC, "background work failed: %s; the process is short of memory", exception.what());
  }
  lock.lock();
  chosen_ = nullptr;
  if (!std::exchange(is_retired_, false)) return;
  // What its callback holds may own timers too.
  lock.unlock();
  let_go();
  delete &task;
  lock.lock();
}

void Reactor::withdraw(Task& task) {
  timers_.erase(task);
  if (&task == chosen_) is_still_wanted_ = false;
}

Reactor::Task::Task(const Executor& executor, std::function<void()> work)
    : reactor(executor.reactor), gate(executor.gate), callback(std::move(work)) {
  const std::lock_guard lock(reactor.mutex_);
  reactor.timers_.reserve(reactor.tasks_ + 1);
  ++reactor.tasks_;
}

void Reactor::Retire::operator()(Task* task) const {
  {
    Reactor& reactor = task->reactor;
    const std::lock_guard lock(reactor.mutex_);
    reactor.withdraw(*task);
    --reactor.tasks_;
    if (task == reactor.chosen_) {
      reactor.is_retired_ = true;
      return;
    }
  }
  delete task;
}

Timer::Timer(const Executor& executor, std::function<void()> callback)
    : task_(new Reactor::Task(executor, std::move(callback))) {}

void Timer::arm(Clock::duration delay) {
  const Clock::time_point due = Clock::now() + delay;
  Reactor& reactor = task_->reactor;
  const std::lock_guard lock(reactor.mutex_);
  reactor.withdraw(*task_);
  task_->due = due;
  reactor.timers_.push(*task_);
  if (due < reactor.sleeping_until_) {
    reactor.sleeping_until_ = due;
    raise_event(reactor.wakeup_);
  }
}

void Timer::cancel() {
  const std::lock_guard lock(task_->reactor.mutex_);
  task_->reactor.withdraw(*task_);
}

Result<std::unique_ptr<Watch>> Watch::create(const Executor& executor, int fd,
                                             std::function<void()> callback) {
  Reactor& reactor = executor.reactor;
  if (const int error = reactor.start()) return Failure{error};
  Reactor::OwnedTask task(new Reactor::Task(executor, std::move(callback)));
  std::unique_ptr<Watch> watch(new Watch(std::move(task), fd));
  {
    const std::lock_guard lock(reactor.mutex_);
    reactor.watches_[fd] = watch->task_.get();
  }
  if (const int error = add_to_epoll(reactor.epoll_, fd)) return Failure{error};
  return watch;
}

Watch::~Watch() {
  Reactor& reactor = task_->reactor;
  const std::lock_guard lock(reactor.mutex_);
  if (reactor.watches_.erase(fd_) != 0)
    epoll_ctl(reactor.epoll_.get(), EPOLL_CTL_DEL, fd_, nullptr);
}

}  // namespace lazyverbs
