#pragma once

#include <unordered_map>

#include "rdm/request.hpp"
#include "util/hash_index.hpp"

namespace lazyverbs {

// Finds an endpoint's requests: by id for a peer's packets, and by context for fi_cancel.
class RequestTable : Immovable {
 public:
  uint32_t id_of(Request& request) {
    while (request.id_ == 0) {
      ++last_id_;
      if (last_id_ != 0 && by_id_.emplace(last_id_, &request).second) request.id_ = last_id_;
    }
    return request.id_;
  }
  Request* find(uint32_t id, const Peer& peer) const {
    const auto found = by_id_.find(id);
    return found != by_id_.end() && &found->second->peer() == &peer ? found->second : nullptr;
  }

  void allow_cancel(Request& request) {
    if (request.context() != nullptr) by_context_.insert(request);
  }
  // The oldest of which nothing has left yet.
  Request* find_cancellable(const void* context) {
    while (Request* request = by_context_.find(context)) {
      if (request->is_unstarted()) return request;
      by_context_.erase(*request);
    }
    return nullptr;
  }

  void remove(Request& request) {
    by_context_.erase(request);
    if (request.id_ != 0) by_id_.erase(request.id_);
  }

 private:
  std::unordered_map<uint32_t, Request*> by_id_;
  HashIndex<Request, Cancellable, &Request::context> by_context_;
  uint32_t last_id_ = 0;
};

}  // namespace lazyverbs
