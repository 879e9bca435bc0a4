#include "api/runtime.hpp"

namespace lazyverbs {
namespace {

// Neither has a destructor: other threads go on while one runs exit().
constinit std::mutex mutex;
constinit Runtime* current = nullptr;

// A child has no async thread, so it leaves its parent's runtime alone and makes its own.
void handle_forks() {
  UnsharedFd::handle_forks();
  pthread_atfork([] { mutex.lock(); }, [] { mutex.unlock(); },
                 [] {
                   current = nullptr;
                   mutex.unlock();
                 });
}

}  // namespace

Runtime::Ref Runtime::acquire() {
  static std::once_flag once;
  std::call_once(once, handle_forks);
  const std::lock_guard guard(mutex);
  if (current == nullptr) current = new Runtime();
  ++current->references_;
  return Ref(current);
}

void Runtime::Release::operator()(Runtime* runtime) const {
  const std::lock_guard guard(mutex);
  if (runtime == current && --runtime->references_ == 0) delete std::exchange(current, nullptr);
}

}  // namespace lazyverbs
