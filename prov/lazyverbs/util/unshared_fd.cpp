#include "util/unshared_fd.hpp"

namespace lazyverbs {
namespace {

List<UnsharedFd>& unshared_fds() {
  static List<UnsharedFd> list;
  return list;
}

}  // namespace

std::mutex& UnsharedFd::mutex() {
  static constinit std::mutex instance;
  return instance;
}

void UnsharedFd::handle_forks() {
  pthread_atfork([] { mutex().lock(); }, [] { mutex().unlock(); },
                 [] {
                   while (!unshared_fds().empty()) unshared_fds().front().note({});
                   mutex().unlock();
                 });
}

// The caller holds the mutex.
void UnsharedFd::note(Fd descriptor) {
  detach();
  fd_ = std::move(descriptor);
  if (fd_) unshared_fds().push_back(*this);
}

UnsharedFd& UnsharedFd::operator=(UnsharedFd&& other) noexcept {
  const std::lock_guard guard(mutex());
  other.detach();
  note(std::move(other.fd_));
  return *this;
}

UnsharedFd::~UnsharedFd() {
  if (!fd_) return;
  const std::lock_guard guard(mutex());
  note({});
}

}  // namespace lazyverbs
