#pragma once

#include <deque>
#include <mutex>
#include <unordered_map>

#include "api/object.hpp"
#include "cm/connection.hpp"

namespace lazyverbs {

// A fabric's unanswered connection requests. They belong to no listener and no endpoint, so a
// handle outlives both. Safe from any thread.
class Requests : Immovable {
 public:
  // Null if there are too many; the request is then rejected.
  fid* add(QueueRef request);
  // Each gives nothing for a handle that has been answered, or never was one.
  QueueRef take(const fid* handle);
  std::optional<Address> local_address(const fid* handle);
  // Logs, and gives the error for such a handle.
  static int refuse_handle();

 private:
  struct BareFid {
    ::fid fid;
  };
  class Handle final : public ObjectWith<BareFid> {
   public:
    explicit Handle(Requests& requests) : ObjectWith(FI_CLASS_CONNREQ, nullptr), owner(requests) {}
    int close() override {
      owner.take(&fid);
      return 0;
    }

    Requests& owner;
    QueueRef request;
  };

  std::mutex mutex_;
  std::unordered_map<const fid*, std::unique_ptr<Handle>> handles_;
  // Answered handles wait long before reuse, so that a second answer finds no other request.
  std::deque<Handle*> answered_;
};

}  // namespace lazyverbs
