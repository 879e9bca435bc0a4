#pragma once

#include <list>

#include "link/shm/shm_channel.hpp"

namespace lazyverbs::shm {

// An RDM endpoint's connections within its node: it listens, and makes channels. Until the first,
// it holds one socket and no shared memory. The routes that hold its channels must be destroyed
// first.
class ShmLink : Immovable {
 public:
  ShmLink(const LinkEnvironment& environment, const RegionTable& regions, Pulse& pulse);

  // Port 0 picks a free one. The error is not logged.
  [[nodiscard]] int listen(const Address& local);
  bool is_listening() const { return static_cast<bool>(listener_); }
  const Address& name() const { return station_.name; }

  // Gives the route a channel, which starts connecting. False if the peer is clearly not here,
  // unless we are to `insist`: the channel then reports that.
  bool dial(Route& route, bool insist);

  Switchboard& board() { return station_.board; }

 private:
  // One who has connected, and not yet said who it is.
  struct Caller {
    Socket socket;
    std::unique_ptr<Watch> watch;
    Clock::time_point deadline;
  };

  int watch_listener();
  void on_call();
  bool take_caller();
  void on_hello(std::list<Caller>::iterator caller);
  void answer(Socket socket, Letter& hello);
  void on_timer();

  Station station_;
  Socket listener_;
  std::unique_ptr<Watch> watch_;
  std::list<Caller> callers_;
  Timer timer_;
};

}  // namespace lazyverbs::shm
