#include "completion/waiter.hpp"

#include <poll.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>

#include <algorithm>

#include "base/log.hpp"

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
  epoll_ = Descriptor(epoll_create1(EPOLL_CLOEXEC));
  if (epoll_) event_ = Descriptor(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
  if (!event_) {
    const int error = last_error();
    LV_WARN(CQ, "cannot create a wait object: %s; raise ulimit -n", describe(error));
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
  LV_WARN(CQ, "cannot add to a wait object: %s; raise fs.epoll.max_user_watches", describe(error));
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

uint64_t Waiter::begin_sleep() {
  arm();
  ++sleepers_;
  return wakes_;
}

void Waiter::end_sleep(uint64_t since) {
  --sleepers_;
  if (since != wakes_) --sleepers_to_wake_;
}

void Waiter::sleep(int milliseconds) const {
  pollfd readable{.fd = epoll_.get(), .events = POLLIN, .revents = 0};
  poll(&readable, 1, milliseconds);
}

}  // namespace lazyverbs
