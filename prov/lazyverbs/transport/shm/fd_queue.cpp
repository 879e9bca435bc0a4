#include "transport/shm/fd_queue.hpp"

#include "util/random.hpp"
#include "util/settings.hpp"

namespace lazyverbs::shm {

void FdQueue::send(Client& client, bool completes) {
  if (waiting_.empty()) {
    if (client.try_sending_files()) return;
    last_moved_ = Clock::now();
    pauses_ = 0;
    pause();
  }
  completes ? waiting_.push_front(client) : waiting_.push_back(client);
}

void FdQueue::pause() {
  using namespace std::chrono_literals;
  timer_.arm(backoff(2ms, pauses_++, 100ms));
}

void FdQueue::serve() {
  while (!waiting_.empty()) {
    Client& client = waiting_.pop_front();
    if (client.try_sending_files()) {
      last_moved_ = Clock::now();
      pauses_ = 0;
    } else if (Clock::now() - last_moved_ > settings().connect_timeout) {
      client.on_files_refused();
    } else {
      waiting_.push_front(client);
      return pause();
    }
  }
}

}  // namespace lazyverbs::shm
