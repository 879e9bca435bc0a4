#pragma once

#include <list>

#include "transport/shm/ep.hpp"

namespace lazyverbs::shm {

// An RDM endpoint's connections within its node: it listens, and makes Eps. Until the first,
// it holds one socket and no shared memory. The routes that hold its Eps must be destroyed
// first.
class Iface : Immovable {
 public:
  Iface(const IfaceParams& params, const MrMap& mr_map, LivenessWord& liveness);

  // Port 0 picks a free one. The error is not logged.
  [[nodiscard]] int listen(const Address& local);
  bool is_listening() const { return static_cast<bool>(listener_); }
  const Address& name() const { return station_.name; }

  // Gives the route an Ep, which starts connecting. False if the peer is clearly not here,
  // unless we are to `insist`: the Ep then reports that.
  bool connect(Route& route, bool insist);

  Poller& poller() { return station_.poller; }

 private:
  // One who has connected, and not yet said who it is.
  struct Accepted {
    Socket socket;
    std::unique_ptr<FdHandler> handler;
    Clock::time_point deadline;
  };

  int watch_listener();
  void on_listener_readable();
  bool accept_one();
  void on_request(std::list<Accepted>::iterator accepted);
  void answer(Socket socket, ReceivedMsg& request);
  void on_timer();

  Station station_;
  Socket listener_;
  std::unique_ptr<FdHandler> handler_;
  std::list<Accepted> accepted_;
  Timer timer_;
};

}  // namespace lazyverbs::shm
