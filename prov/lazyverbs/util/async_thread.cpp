#include "util/async_thread.hpp"

#include <poll.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>

#include <algorithm>
#include <array>
#include <exception>

#include "util/log.hpp"
#include "util/thread.hpp"

namespace lazyverbs {
namespace {

void set_events(const Fd& epoll, int fd, uint32_t events) {
  epoll_event event{.events = events, .data = {.fd = fd}};
  epoll_ctl(epoll.get(), EPOLL_CTL_MOD, fd, &event);
}

int add_to_epoll(const Fd& epoll, int fd, uint32_t events = EPOLLIN) {
  epoll_event event{.events = events, .data = {.fd = fd}};
  return epoll_ctl(epoll.get(), EPOLL_CTL_ADD, fd, &event) == 0 ? 0 : last_error();
}

}  // namespace

int AsyncThread::start() {
  const std::lock_guard guard(mutex_);
  if (thread_) return 0;
  epoll_ = Fd(epoll_create1(EPOLL_CLOEXEC));
  if (epoll_) wakeup_ = Fd(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
  const int error = epoll_ && wakeup_ ? add_to_epoll(epoll_, wakeup_.get()) : last_error();
  if (error != 0) {
    LV_WARN(FABRIC, "cannot start the async thread: %s; %s", describe(error),
            remedy_for_resource(error).c_str());
    return error;
  }
  const auto body = [](void* async_thread) -> void* {
    static_cast<AsyncThread*>(async_thread)->run();
    return nullptr;
  };
  auto thread = spawn_thread("lazyverbs", body, this);
  if (!thread) return thread.error();
  thread_ = *thread;
  return 0;
}

void AsyncThread::stop() {
  std::unique_lock lock(mutex_);
  if (!thread_ || stopping_) return;
  stopping_ = true;
  raise_event(wakeup_);
  const pthread_t thread = *thread_;
  lock.unlock();
  pthread_join(thread, nullptr);
}

void AsyncThread::run() {
  std::array<epoll_event, 64> events{};
  for (;;) {
    run_due_timers();
    release();
    const int ready = wait_for_events(events);
    busy_locks_ = {};
    {
      const std::lock_guard guard(mutex_);
      if (stopping_) return;
      sleeping_until_ = Clock::time_point::min();
    }
    for (int i = 0; i < ready; ++i) {
      const int fd = events[static_cast<size_t>(i)].data.fd;
      if (fd == wakeup_.get()) {
        clear_event(wakeup_);
      } else {
        run_handler(fd);
      }
    }
  }
}

// Nothing for ever.
std::optional<Clock::duration> AsyncThread::time_to_sleep() {
  const std::lock_guard guard(mutex_);
  // Its event may have been cleared along with an earlier one.
  if (stopping_) return Clock::duration::zero();
  sleeping_until_ = timers_.empty() ? Clock::time_point::max() : timers_.front().due;
  if (timers_.empty()) return std::nullopt;
  return std::max(sleeping_until_ - Clock::now(), Clock::duration::zero());
}

int AsyncThread::wait_for_events(std::span<epoll_event> events) {
  using namespace std::chrono;
  const std::optional<Clock::duration> left = time_to_sleep();
  int64_t timeout = left ? std::min<int64_t>(ceil<milliseconds>(*left).count(), INT32_MAX) : -1;
  // epoll counts in milliseconds.
  if (left && timeout != 0 && *left <= BiasedLock::kTimeToTryAgain) {
    pollfd readable{.fd = epoll_.get(), .events = POLLIN, .revents = 0};
    const timespec pause{.tv_sec = 0, .tv_nsec = nanoseconds(*left).count()};
    ppoll(&readable, 1, &pause, nullptr);
    timeout = 0;
  }
  return epoll_wait(epoll_.get(), events.data(), static_cast<int>(events.size()),
                    static_cast<int>(timeout));
}

void AsyncThread::run_due_timers() {
  // Reading the clock once keeps a timer that re-arms itself from starving the descriptors.
  const Clock::time_point now = Clock::now();
  std::unique_lock lock(mutex_);
  while (!timers_.empty() && timers_.front().due <= now) {
    Task& task = timers_.front();
    timers_.erase(task);
    execute(task, task.paused_fd, lock);
  }
}

void AsyncThread::run_handler(int fd) {
  std::unique_lock lock(mutex_);
  const auto found = handlers_.find(fd);
  if (found != handlers_.end() && found->second->paused_fd < 0) execute(*found->second, fd, lock);
}

bool AsyncThread::try_acquire(const std::shared_ptr<BiasedLock>& owner_lock) {
  constexpr unsigned kTasksPerTurn = 32;
  if (owner_lock == held_lock_ && ++tasks_in_turn_ < kTasksPerTurn) return true;
  release();
  if (std::ranges::count(busy_locks_, owner_lock.get()) != 0) return false;
  if (!guard_.emplace(*owner_lock)) {
    busy_locks_[busy_count_++ % busy_locks_.size()] = owner_lock.get();
    return false;
  }
  held_lock_ = owner_lock;
  tasks_in_turn_ = 0;
  return true;
}

void AsyncThread::release() {
  guard_.reset();
  held_lock_.reset();
}

void AsyncThread::put_off(Task& task, int fd) {
  task.due = Clock::now() + BiasedLock::kTimeToTryAgain;
  timers_.push(task);
  // A hang-up cannot be masked, so it is reported once more.
  if (std::exchange(task.paused_fd, fd) != fd) set_events(epoll_, fd, EPOLLONESHOT);
}

// `fd` is -1 for a timer.
void AsyncThread::execute(Task& task, int fd, std::unique_lock<std::mutex>& lock) {
  chosen_ = &task;
  is_still_wanted_ = true;
  lock.unlock();
  try {
    const bool has_lock = try_acquire(task.owner_lock);
    lock.lock();
    const bool runs = is_still_wanted_ && has_lock;
    if (is_still_wanted_ && !has_lock) put_off(task, fd);
    if (runs && std::exchange(task.paused_fd, -1) >= 0) set_events(epoll_, fd, task.events);
    lock.unlock();
    if (runs) task.callback();
  } catch (const std::exception& exception) {
    LV_WARN(FABRIC, "background work failed: %s; the process is short of memory", exception.what());
  }
  lock.lock();
  chosen_ = nullptr;
  if (!std::exchange(is_retired_, false)) return;
  // What its callback holds may own timers too.
  lock.unlock();
  release();
  delete &task;
  lock.lock();
}

void AsyncThread::withdraw(Task& task) {
  timers_.erase(task);
  if (&task == chosen_) is_still_wanted_ = false;
}

AsyncThread::Task::Task(const Executor& executor, std::function<void()> work)
    : async_thread(executor.async_thread), owner_lock(executor.lock), callback(std::move(work)) {
  const std::lock_guard guard(async_thread.mutex_);
  async_thread.timers_.reserve(async_thread.tasks_ + 1);
  ++async_thread.tasks_;
}

void AsyncThread::Retire::operator()(Task* task) const {
  {
    AsyncThread& async_thread = task->async_thread;
    const std::lock_guard guard(async_thread.mutex_);
    async_thread.withdraw(*task);
    --async_thread.tasks_;
    if (task == async_thread.chosen_) {
      async_thread.is_retired_ = true;
      return;
    }
  }
  delete task;
}

Timer::Timer(const Executor& executor, std::function<void()> callback)
    : task_(new AsyncThread::Task(executor, std::move(callback))) {}

void Timer::arm(Clock::duration delay) {
  const Clock::time_point due = Clock::now() + delay;
  AsyncThread& async_thread = task_->async_thread;
  const std::lock_guard guard(async_thread.mutex_);
  async_thread.withdraw(*task_);
  task_->due = due;
  async_thread.timers_.push(*task_);
  if (due < async_thread.sleeping_until_) {
    async_thread.sleeping_until_ = due;
    raise_event(async_thread.wakeup_);
  }
}

void Timer::cancel() {
  const std::lock_guard guard(task_->async_thread.mutex_);
  task_->async_thread.withdraw(*task_);
}

Result<std::unique_ptr<FdHandler>> FdHandler::create(const Executor& executor, int fd,
                                                     std::function<void()> callback, When when) {
  const uint32_t events = when == When::Readable ? EPOLLIN : EPOLLOUT;
  AsyncThread& async_thread = executor.async_thread;
  if (const int error = async_thread.start()) return Failure{error};
  AsyncThread::OwnedTask task(new AsyncThread::Task(executor, std::move(callback)));
  task->events = events;
  std::unique_ptr<FdHandler> handler(new FdHandler(std::move(task), fd));
  {
    const std::lock_guard guard(async_thread.mutex_);
    async_thread.handlers_[fd] = handler->task_.get();
  }
  if (const int error = add_to_epoll(async_thread.epoll_, fd, events)) return Failure{error};
  return handler;
}

FdHandler::~FdHandler() {
  AsyncThread& async_thread = task_->async_thread;
  const std::lock_guard guard(async_thread.mutex_);
  async_thread.withdraw(*task_);
  if (async_thread.handlers_.erase(fd_) != 0)
    epoll_ctl(async_thread.epoll_.get(), EPOLL_CTL_DEL, fd_, nullptr);
}

}  // namespace lazyverbs
