#pragma once

#include <list>

#include "transport/rc/session_msg.hpp"
#include "verbs/rails.hpp"

namespace lazyverbs::rc {

// Answers what a peer asks of our memory on further rails. Where that has no key, the processor
// serves the access.
class SessionServer : Immovable {
 public:
  class Owner {
   public:
    // False if there is no room.
    virtual bool send_msg(const SessionMsg& msg, Bytes payload) = 0;

   protected:
    ~Owner() = default;
  };

  SessionServer(Rails& rails, Owner& owner) : rails_(rails), owner_(owner) {}

  // These give false if the peer has broken the protocol, and may throw.
  bool on_key_request(SessionMsg request);
  bool on_write(const SessionMsg& request, Bytes bytes);
  // For a Read, and for answers that the caller has made.
  bool queue(const SessionMsg& answer);

  // Sends as much as there is room for.
  void send_answers();
  bool has_answers() const { return !answers_.empty(); }
  // For a new connection.
  void clear() {
    answers_.clear();
    has_refused_write_ = false;
  }

 private:
  // The first `size` bytes of the request's range.
  template <class Copy>
  bool with_memory(const SessionMsg& request, size_t size, Copy copy);
  bool send_data(SessionMsg& read);

  Rails& rails_;
  Owner& owner_;
  std::list<SessionMsg> answers_;
  bool has_refused_write_ = false;
};

}  // namespace lazyverbs::rc
