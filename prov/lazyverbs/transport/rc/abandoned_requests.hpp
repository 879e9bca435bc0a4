#pragma once

#include <list>

#include "cm/connection.hpp"
#include "verbs/queue_pair.hpp"

namespace lazyverbs::rc {

// Keeps the requests that a worker has given up and that iWARP cannot withdraw, each until its
// outcome. Destroying one sooner would block the async thread, which may be what has to answer it.
class AbandonedRequests : Immovable {
 public:
  // The queue pair is in the error state. Without memory, this blocks after all.
  void add(QueuePair qp, AllocRef connection) noexcept {
    without_exceptions([&] {
      Request& request = requests_.emplace_back(requests_);
      request.place = std::prev(requests_.end());
      request.qp = std::move(qp);
      request.connection = std::move(connection);
      request.connection->hand_over(request);
      return 0;
    });
  }

 private:
  struct Request final : ConnectionOwner {
    explicit Request(std::list<Request>& list) : all(list) {}
    void on_established(Bytes /*data*/) override { all.erase(place); }
    void on_ended(int /*error*/, Bytes /*data*/) override { all.erase(place); }

    std::list<Request>& all;
    std::list<Request>::iterator place;
    QueuePair qp;
    AllocRef connection;
  };

  std::list<Request> requests_;
};

}  // namespace lazyverbs::rc
