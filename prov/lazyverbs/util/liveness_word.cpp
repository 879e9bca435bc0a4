#include "util/liveness_word.hpp"

#include <tuple>

namespace lazyverbs {

static_assert(offsetof(pthread_mutex_t, __data.__lock) == 0, "peers read the first word");

Result<const Fd*> LivenessWord::file() {
  // F_SEAL_FUTURE_WRITE, which old headers lack.
  constexpr int kSealFutureWrites = 0x10;
  const std::lock_guard guard(mutex_);
  if (file_) return &file_;
  auto file = create_shared_file(page_size());
  if (!file) return file.failure();
  auto memory = Mapping::create(page_size(), file->get());
  if (!memory) return memory.failure();
  // The mutex holds pointers that libc follows, so no peer may write it. Kernels before 5.1 refuse.
  fcntl(file->get(), F_ADD_SEALS, kSealFutureWrites);
  memory_ = memory.take();
  file_ = file.take();
  return &file_;
}

// If a step fails, peers still learn of our death from their sockets, a moment later.
void LivenessWord::start() {
  const std::lock_guard guard(mutex_);
  if (std::exchange(started_, true)) return;
  auto* beat = reinterpret_cast<pthread_mutex_t*>(memory_.data());
  pthread_mutexattr_t attributes;
  pthread_mutexattr_init(&attributes);
  pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
  pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
  if (pthread_mutex_init(beat, &attributes) == 0) std::ignore = pthread_mutex_trylock(beat);
  pthread_mutexattr_destroy(&attributes);
}

Result<PeerLiveness> PeerLiveness::map(const Fd& file) {
  auto memory = map_shared_page(file, PROT_READ);
  if (!memory) return memory.failure();
  PeerLiveness liveness;
  liveness.memory_ = memory.take();
  return liveness;
}

}  // namespace lazyverbs
