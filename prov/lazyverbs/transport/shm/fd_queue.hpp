#pragma once

#include "util/async_thread.hpp"
#include "util/list.hpp"

namespace lazyverbs::shm {

// Linux caps the descriptors that a user has in flight on Unix sockets at `ulimit -n`, summed over
// all processes, and gives no event when there is room again. An endpoint's connection messages
// with files wait here, so that only one of them keeps asking, and none loses its connection.
class FdQueue : Immovable {
 public:
  class Client : public ListNode<> {
   public:
    // False if the cap is in the way.
    virtual bool try_sending_files() noexcept = 0;
    // It has stayed in the way for FI_LAZYVERBS_CONNECT_TIMEOUT.
    virtual void on_files_refused() noexcept = 0;

   protected:
    ~Client() { detach(); }
  };

  explicit FdQueue(const Executor& executor) : timer_(executor, [this] { serve(); }) {}

  // One that completes a connection goes ahead of those that begin one.
  void send(Client& client, bool completes);

 private:
  void serve();
  void pause();

  List<Client> waiting_;
  Clock::time_point last_moved_;
  unsigned pauses_ = 0;
  Timer timer_;
};

}  // namespace lazyverbs::shm
