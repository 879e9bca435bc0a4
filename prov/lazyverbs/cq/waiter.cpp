#include "cq/waiter.hpp"

#include <poll.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>

#include <algorithm>

#include "util/limits.hpp"
#include "util/log.hpp"

namespace lazyverbs {

Deadline::Deadline(int milliseconds) {
  if (milliseconds >= 0) when_ = Clock::now() + std::chrono::milliseconds(milliseconds);
}

int Deadline::milliseconds_left() const {
  if (!when_) return -1;
  const auto left = std::chrono::ceil<std::chrono::milliseconds>(*when_ - Clock::now());
  return static_cast<int>(std::max<int64_t>(left.count(), 0));
}

int Waiter::open() {
  epoll_ = Fd(epoll_create1(EPOLL_CLOEXEC));
  if (epoll_) event_ = Fd(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
  if (!event_) {
    const int error = last_error();
    LV_WARN(CQ, "cannot create a wait object: %s; %s", describe(error),
            remedy_for_resource(error).c_str());
    return error;
  }
  // A caller may poll the descriptor without asking fi_trywait the first time.
  armed_ = true;
  return watch(event_.get());
}

int Waiter::watch(int fd) {
  if (!is_open()) return 0;
  epoll_event event{.events = EPOLLIN, .data = {}};
  if (epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, fd, &event) == 0 || errno == EEXIST) return 0;
  const int error = last_error();
  LV_WARN(CQ, "cannot add to a wait object: %s; %s", describe(error),
          remedy_for_resource(error).c_str());
  return error;
}

void Waiter::unwatch(int fd) {
  if (is_open()) epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, fd, nullptr);
}

void Waiter::arm() {
  if (!std::exchange(stays_raised_, false) && raised_ && sleepers_to_wake_ == 0) {
    clear_event(event_);
    raised_ = false;
  }
  armed_ = true;
}

void Waiter::wake() {
  armed_ = false;
  ++wakes_;
  sleepers_to_wake_ = sleepers_;
  if (!std::exchange(raised_, true)) raise_event(event_);
}

void Waiter::keep_awake() {
  if (!is_open()) return;
  wake();
  stays_raised_ = true;
}

Waiter::Sleeper::~Sleeper() {
  if (!since_) return;
  const BiasedLock::Guard guard(lock_);
  end();
}

void Waiter::Sleeper::begin() {
  waiter_.arm();
  ++waiter_.sleepers_;
  since_ = waiter_.wakes_;
}

void Waiter::Sleeper::end() {
  const std::optional<uint64_t> since = std::exchange(since_, std::nullopt);
  if (!since) return;
  --waiter_.sleepers_;
  if (*since != waiter_.wakes_) --waiter_.sleepers_to_wake_;
}

bool Waiter::sleep(int milliseconds) const {
  pollfd readable{.fd = epoll_.get(), .events = POLLIN, .revents = 0};
  return poll(&readable, 1, milliseconds) >= 0 || errno != EINTR;
}

}  // namespace lazyverbs
