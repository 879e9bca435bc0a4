#include "mr/uffd_monitor.hpp"

#include <linux/userfaultfd.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/utsname.h>

#include <cstdio>

#include "mr/memory_map.hpp"
#include "util/thread.hpp"

namespace lazyverbs {

// Headers from before Linux 5.11 lack what it needs.
#ifdef UFFD_USER_MODE_ONLY

namespace {

// Before Linux 5.15, the first of two changes to be read hid the second from is_up_to_date().
bool counts_changes_under_way(const uffdio_api& api) {
  // UFFD_FEATURE_EXACT_ADDRESS, of 5.18: an older kernel that has it has a later userfaultfd.
  constexpr uint64_t kLaterFeature = 1U << 11;
  if ((api.features & kLaterFeature) != 0) return true;
  utsname system{};
  unsigned major = 0;
  unsigned minor = 0;
  return uname(&system) == 0 && std::sscanf(system.release, "%u.%u", &major, &minor) == 2 &&
         std::pair(major, minor) >= std::pair(5U, 15U);
}

AddressRange range_of(const uffd_msg& event) {
  if (event.event != UFFD_EVENT_REMAP) return {event.arg.remove.start, event.arg.remove.end};
  return {event.arg.remap.from, event.arg.remap.from + event.arg.remap.len};
}

}  // namespace

int UffdMonitor::start() {
  events_ = UnsharedFd::from([] {
    return static_cast<int>(syscall(SYS_userfaultfd, O_CLOEXEC | O_NONBLOCK | UFFD_USER_MODE_ONLY));
  });
  uffdio_api api{
      .api = UFFD_API,
      .features = UFFD_FEATURE_EVENT_UNMAP | UFFD_FEATURE_EVENT_REMOVE | UFFD_FEATURE_EVENT_REMAP,
      .ioctls = 0};
  if (!events_ || ioctl(events_.get(), UFFDIO_API, &api) != 0) return last_error();
  if (!counts_changes_under_way(api)) return -FI_ENOSYS;
  stop_ = Fd(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
  if (!stop_) return last_error();
  auto sentinel = Mapping::create(page_size());
  if (!sentinel) return sentinel.error();
  sentinel_ = sentinel.take();
  const auto body = [](void* monitor) -> void* {
    static_cast<UffdMonitor*>(monitor)->run();
    return nullptr;
  };
  auto thread = spawn_thread("lazyverbs-unmap", body, this);
  if (!thread) return thread.error();
  thread_ = *thread;
  if (follow(AddressRange::of({sentinel_.data(), page_size()})) && is_up_to_date()) return 0;
  const int error = last_error();
  stop();
  return error;
}

void UffdMonitor::stop() {
  if (!thread_) return;
  without_exceptions([this] {
    stop_following();
    return 0;
  });
  // A change from before that may not have been announced yet, and its thread needs a reader.
  while (!is_up_to_date() && errno == EAGAIN) sched_yield();
  is_stopping_ = true;
  raise_event(stop_);
  pthread_join(*thread_, nullptr);
  thread_.reset();
}

// Closing would do this too, unless a child that bypassed libc's fork has a copy of the descriptor.
void UffdMonitor::stop_following() const {
  for (const MappedArea& area : areas_over(AddressRange::everything())) {
    uffdio_range range{area.range.begin, area.range.size()};
    // Following fails for the areas of another userfaultfd, which must be left alone.
    if (area.is_anonymous && follow(area.range)) ioctl(events_.get(), UFFDIO_UNREGISTER, &range);
  }
}

// We never protect a page, so this mode brings the events and no faults.
bool UffdMonitor::follow(AddressRange areas) const {
  uffdio_register request{
      .range = {areas.begin, areas.size()}, .mode = UFFDIO_REGISTER_MODE_WP, .ioctls = 0};
  return ioctl(events_.get(), UFFDIO_REGISTER, &request) == 0;
}

// An address can be mapped anew by one thread before another's unmapping of it has been read. The
// kernel refuses this call, which changes nothing, during just that time.
bool UffdMonitor::is_up_to_date() const {
  uffdio_writeprotect request{.range = {reinterpret_cast<uintptr_t>(sentinel_.data()), page_size()},
                              .mode = 0};
  return ioctl(events_.get(), UFFDIO_WRITEPROTECT, &request) == 0;
}

void UffdMonitor::run() {
  std::array<pollfd, 2> watched = {{{events_.get(), POLLIN, 0}, {stop_.get(), POLLIN, 0}}};
  while (!is_stopping_) {
    poll(watched.data(), watched.size(), -1);
    if (watched[0].revents != 0) take_events();
  }
  // Ending a thread drops its stack's pages, and nobody would read that event.
  events_ = {};
}

void UffdMonitor::take_events() {
  // Now too, since the pages may be gone already, and the wait long.
  ++generation_;
  std::array<uffd_msg, 16> events;
  const size_t most = holds_.wait_for_release() ? 1 : events.size();
  // Held from before the read, which lets the unmapping thread go on.
  const std::lock_guard guard(mutex_);
  ++generation_;
  // NOLINTNEXTLINE(clang-analyzer-unix.BlockInCriticalSection): the descriptor does not block.
  const ssize_t size = read(events_.get(), events.data(), most * sizeof events[0]);
  const size_t count = size > 0 ? static_cast<size_t>(size) / sizeof events[0] : 0;
  for (const uffd_msg& event : std::span(events).first(count)) {
    changes_[count_++ % changes_.size()] = {range_of(event), event.event == UFFD_EVENT_REMOVE,
                                            Clock::now()};
    holds_.on_changed(range_of(event));
  }
}

#else

int UffdMonitor::start() { return -FI_ENOSYS; }
void UffdMonitor::stop() {}
bool UffdMonitor::follow(AddressRange /*areas*/) const { return false; }
bool UffdMonitor::is_up_to_date() const { return false; }

#endif

std::optional<UffdMonitor::Change> UffdMonitor::next(uint64_t& position) {
  const std::lock_guard guard(mutex_);
  if (position == count_) return std::nullopt;
  if (count_ - position <= changes_.size()) return changes_[position++ % changes_.size()];
  position = count_ - changes_.size();
  return Change{AddressRange::everything(), true, changes_[position % changes_.size()].when};
}

}  // namespace lazyverbs
